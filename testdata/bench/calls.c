// Answers "call THREADS N" with the CPU time of one call in nanoseconds, and "idle N" by starting threads that wait.
// After "spin", a thread calls for ever.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// It starts with push %rbp, which is the kernel's cheapest case.
__attribute__((noipa, optimize("O0"))) long probed(long x) { return x + 1; }

static long calls;

static double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void *call(void *cost) {
    double start = cpu_time();
    for (long i = 0, n = calls; i < n; i = probed(i)) {
    }
    *(double *)cost = (cpu_time() - start) / (double)calls;
    return NULL;
}

static void *idle(void *unused) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    pthread_cond_wait(&never, &lock);
    return unused;
}

int main(void) {
    enum { MOST = 64 };
    static double costs[MOST];
    pthread_t ids[MOST];
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[100]; fgets(line, sizeof line, stdin);) {
        int threads = 0;
        double mean = 0;
        if (sscanf(line, "call %d %ld", &threads, &calls) == 2 && threads <= MOST) {
            for (int i = 0; i < threads; i++) {
                pthread_create(&ids[i], NULL, call, &costs[i]);
            }
            for (int i = 0; i < threads; i++) {
                pthread_join(ids[i], NULL);
                mean += costs[i] / threads;
            }
        } else if (sscanf(line, "idle %d", &threads) == 1) {
            while (threads--) {
                pthread_create(ids, NULL, idle, NULL);
            }
        } else if (!strcmp(line, "spin\n")) {
            calls = 1L << 62;
            pthread_create(ids, NULL, call, costs);
        }
        printf("%f\n", mean);
    }
}
