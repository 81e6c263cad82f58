// For each line with a number of nanoseconds, spins on the clock that long and prints the nanoseconds that it lost:
// in gaps of 1 us to 1 ms, and in longer ones.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SHORTEST_GAP = 1000, LONG_GAP = 1000000 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec * 1000000000L) + time.tv_nsec;
}

static void spin(long duration) {
    long in_short = 0;
    long in_long = 0;
    long last = now();
    for (const long end = last + duration; last < end;) {
        const long gap = now() - last;
        last += gap;
        if (gap >= LONG_GAP) {
            in_long += gap;
        } else if (gap >= SHORTEST_GAP) {
            in_short += gap;
        }
    }
    printf("%ld %ld\n", in_short, in_long);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        spin(strtol(line, NULL, 10));
    }
    return 0;
}
