// Threads that keep the scheduler busy. Usage: switches MODE [ARGUMENT]
//
//   share      two threads spin on one core
//   pair N     two threads on one core wake each other, with N rounds of work between
//   brief      threads that sleep for a millisecond and end, one after another
//   spin       one thread spins
//
// A line on standard input is answered with the turns taken and the nanoseconds of CPU time used.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static volatile long turns;
static long rounds;
static sem_t gates[2];

KEPT void *spin(void *name) {
    pthread_setname_np(pthread_self(), name);
    for (;;) {
        turns++;
    }
    return NULL;
}

KEPT void *take_turns(void *gate) {
    sem_t *own = gate;
    unsigned long state = 1;
    for (;;) {
        sem_wait(own);
        for (long i = 0; i < rounds; i++) {
            state = (state * 6364136223846793005UL) + 1;
            __asm__ volatile("" : "+r"(state));
        }
        turns++;
        sem_post(own == gates ? own + 1 : gates);
    }
    return NULL;
}

KEPT void *live_briefly(void *unused) {
    usleep(1000);
    turns++;
    return unused;
}

KEPT void *spawn(void *unused) {
    for (pthread_t thread; pthread_create(&thread, NULL, live_briefly, NULL) == 0;) {
        pthread_join(thread, NULL);
    }
    return unused;
}

static void start(void *(*run)(void *), void *argument, int core) {
    pthread_t thread;
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    if (pthread_create(&thread, NULL, run, argument) || pthread_setaffinity_np(thread, sizeof cores, &cores)) {
        _exit(1);
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int core = sched_getcpu();
    if (strcmp(mode, "share") == 0) {
        start(spin, "left", core);
        start(spin, "right", core);
    } else if (strcmp(mode, "pair") == 0) {
        rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
        sem_init(&gates[0], 0, 1);
        sem_init(&gates[1], 0, 0);
        start(take_turns, &gates[0], core);
        start(take_turns, &gates[1], core);
    } else {
        start(strcmp(mode, "brief") == 0 ? spawn : spin, "spinner", core);
    }
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        struct timespec used;
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
        printf("%ld %ld\n", turns, (used.tv_sec * 1000000000) + used.tv_nsec);
    }
    pause();
    return 0;
}
