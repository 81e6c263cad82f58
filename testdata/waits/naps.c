// Sleeps 30 ms in one function and 10 ms in another, for ever. An argument divides both.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long divisor = 1;
static volatile int naps;

static __attribute__((noinline)) void nap(long nanoseconds) {
    struct timespec length = {.tv_nsec = nanoseconds / divisor};
    nanosleep(&length, NULL);
    naps++;
}

__attribute__((noinline)) void nap30(void) {
    nap(30000000);
    naps++;
}

__attribute__((noinline)) void nap10(void) {
    nap(10000000);
    naps++;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        divisor = strtol(argv[1], NULL, 10);
    }
    puts("ready");
    (void)fflush(stdout);
    for (;;) {
        nap30();
        nap10();
    }
}
