// To be named as the driver is. Like the real one it takes locks inside its calls. It answers each line with "done":
//
//   launch  launches a kernel
//   copy    waits 2 ms for the GPU, as for a copy
//   decode  runs the region
//   contend waits as copy does, and for a lock of the driver's that another thread holds through the region
//   wait    starts a thread that runs the region for ever, and waits for the GPU until the next line. Meanwhile it does
//           all that a thread is otherwise paused at: it takes a lock, wakes, sleeps and reaches the progress point
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define REGION __attribute__((noinline, noclone)) void

static volatile long units;

REGION done(void) { units++; }

REGION decode(void) {
    for (long left = 50000000; left > 0; left--) {
        __asm__ volatile("" : "+r"(left));
    }
}

static void *load(void *unused) {
    for (;;) {
        decode();
    }
    return unused;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t holding;

static void *hold(void *unused) {
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&holding);
    decode();
    pthread_mutex_unlock(&lock);
    return unused;
}

static void take_a_lock(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
}

REGION cuLaunchKernel(long kernel) {
    take_a_lock();
    units += kernel;
}

REGION cuStreamSynchronize(int events) {
    do {
        usleep(2000);
        take_a_lock();
        done();
    } while (events >= 0 && eventfd_write(events, 1) == 0 && poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0);
}

static int say(const char *line) { return puts(line) >= 0 && fflush(stdout) == 0; }

int main(void) {
    char line[16];
    pthread_t loader;
    pthread_barrier_init(&holding, NULL, 2);
    for (int heard = say("ready"); heard && fgets(line, sizeof line, stdin);) {
        if (strcmp(line, "wait\n") == 0) {
            heard = pthread_create(&loader, NULL, load, NULL) == 0 && say("done");
            cuStreamSynchronize(eventfd(0, 0));
            continue;
        }
        if (strcmp(line, "launch\n") == 0) {
            cuLaunchKernel(1);
        } else if (strcmp(line, "copy\n") == 0) {
            cuStreamSynchronize(-1);
        } else if (strcmp(line, "decode\n") == 0) {
            decode();
        } else if (strcmp(line, "contend\n") == 0 && pthread_create(&loader, NULL, hold, NULL) == 0) {
            pthread_barrier_wait(&holding);
            cuStreamSynchronize(-1);
            pthread_join(loader, NULL);
        }
        heard = say("done");
    }
    return 0;
}
