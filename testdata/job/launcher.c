// A launcher like torchrun: it starts two ranks with RANK in their environment, and each rank forks a worker.
// Rank N spins in rankN_step on a second thread, and its worker in workerN_load.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile unsigned long sink;

// Each adds its own number, so that the compiler cannot merge them.
#define SPINNER(name, number)                                                                                          \
    __attribute__((noinline)) void name(void) {                                                                        \
        for (;;) {                                                                                                     \
            sink += (number);                                                                                          \
        }                                                                                                              \
    }

SPINNER(rank0_step, 1)
SPINNER(rank1_step, 2)
SPINNER(worker0_load, 3)
SPINNER(worker1_load, 4)

static int is_first_rank;

static void *train(void *unused) {
    is_first_rank ? rank0_step() : rank1_step();
    return unused;
}

static int run_rank(const char *rank) {
    is_first_rank = strcmp(rank, "0") == 0;
    if (fork() == 0) {
        // As setproctitle does, the worker wipes the environment that it was started with.
        for (char **variable = environ; *variable != NULL; variable++) {
            memset(*variable, 0, strlen(*variable));
        }
        is_first_rank ? worker0_load() : worker1_load();
    }
    pthread_t trainer;
    return pthread_create(&trainer, NULL, train, NULL) || pthread_join(trainer, NULL);
}

int main(int argc, char **argv) {
    if (argc == 2) {
        return run_rank(argv[1]);
    }
    const char *ranks[] = {"0", "1"};
    for (int i = 0; i < 2; i++) {
        if (fork() == 0) {
            setenv("RANK", ranks[i], 1);
            execl(argv[0], argv[0], ranks[i], NULL);
            return 1;
        }
    }
    puts("ready");
    fflush(stdout);
    while (wait(NULL) > 0) {
    }
    return 0;
}
