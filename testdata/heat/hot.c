// One mapping of MEGABYTES, all resident, with a known hot set: RUNS runs of 2 MiB, every seventh from its start and
// wrapping around. A thread touches each page of those again and again.
//
//	hot MEGABYTES RUNS [huge]
//
// It prints "ready", and answers "rounds" with the rounds so far and the time, "allocate" with a block of 8 MiB that
// is written once, and any other line with the mapping's address.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { page = 4096, run = 2 << 20, stride = 7 };

static volatile char *memory;
static size_t all_runs;
static size_t hot_runs;

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (t.tv_sec * 1000000000L) + t.tv_nsec;
}

static atomic_long rounds;

static void *touch(void *unused) {
    for (;; rounds++) {
        for (size_t i = 0; i < hot_runs; i++) {
            for (size_t at = 0; at < run; at += page) {
                memory[(i * stride % all_runs * run) + at]++;
            }
        }
    }
    return unused;
}

__attribute__((noinline)) void *allocate_cold(void) { return memset(malloc(4 * (size_t)run), 1, 4 * (size_t)run); }

int main(int argc, char **argv) {
    if (argc < 3) {
        return 2;
    }
    all_runs = strtoul(argv[1], NULL, 10) / 2;
    hot_runs = strtoul(argv[2], NULL, 10);
    // The guards around it keep the kernel from merging it with a neighbour.
    char *reserved = mmap(NULL, (all_runs + 2) * run, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = reserved + run - ((uintptr_t)reserved % run);
    if (reserved == MAP_FAILED || mprotect(start, all_runs * run, PROT_READ | PROT_WRITE)) {
        return 1;
    }
    madvise(start, all_runs * run, argc > 3 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    memory = start;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (madvise(start, all_runs * run, MADV_POPULATE_WRITE)) { // under emulation it is much quicker than faults are
        for (size_t at = 0; at < all_runs * run; at += page) {
            memory[at] = 1;
        }
    }

    pthread_t thread;
    pthread_create(&thread, NULL, touch, NULL);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "rounds\n")) {
            printf("%ld %ld\n", (long)rounds, now());
        } else {
            printf("%p\n", strcmp(line, "allocate\n") ? start : allocate_cold());
        }
    }
    return 0;
}
