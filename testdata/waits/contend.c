// For each line on standard input, runs more threads than there are cores for five seconds. They compute, share a lock and sleep.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_WORKERS 1024

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int stop;

static void compute(long rounds) {
    for (volatile long i = 0; i < rounds; i++) {
    }
}

static void *work(void *unused) {
    while (!stop) {
        compute(400000);
        pthread_mutex_lock(&lock);
        compute(50000);
        pthread_mutex_unlock(&lock);
        usleep(500);
    }
    return unused;
}

int main(void) {
    static pthread_t workers[MAX_WORKERS];
    long count = 4 * sysconf(_SC_NPROCESSORS_ONLN);
    count = count < MAX_WORKERS ? count : MAX_WORKERS;
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin); puts("done")) {
        stop = 0;
        for (long i = 0; i < count; i++) {
            if (pthread_create(&workers[i], NULL, work, NULL)) {
                return 1;
            }
        }
        sleep(5);
        stop = 1;
        for (long i = 0; i < count; i++) {
            pthread_join(workers[i], NULL);
        }
    }
    return 0;
}
