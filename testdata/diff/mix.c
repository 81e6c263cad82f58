// A loop over four kinds of work. Usage: mix ROUNDS PERCENT, where hash() does PERCENT more work than usual.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))

enum { TABLE = 1 << 16 };
static uint32_t table[TABLE];

static KEEP uint64_t hash(uint64_t x, long n) {
    for (long i = 0; i < n; i++) {
        x = (x ^ (x >> 29)) * 0xbf58476d1ce4e5b9 + 1;
    }
    return x;
}

static KEEP uint64_t chase(uint64_t x, long n) {
    for (long i = 0; i < n; i++) {
        x = table[x % TABLE];
    }
    return x;
}

static KEEP uint64_t divide(uint64_t x, long n) {
    double v = (double)x;
    for (long i = 0; i < n; i++) {
        v = 1.0 + 1.0 / (v + 1.0);
    }
    return x + (uint64_t)v;
}

static KEEP uint64_t collatz(uint64_t x, long n) {
    for (long i = 0; i < n; i++) {
        x = x % 2 ? 3 * x + 1 : x / 2 + (uint64_t)i;
    }
    return x;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return 2;
    }
    long rounds = strtol(argv[1], NULL, 10);
    long percent = strtol(argv[2], NULL, 10);
    for (uint32_t i = 0; i < TABLE; i++) {
        table[i] = (i * 40501 + 1) % TABLE;
    }
    // No function takes another's result, so that more work in one leaves the branches of the rest as they were.
    uint64_t x = 1;
    for (long round = 0; round < rounds; round++) {
        x += hash(round, 2000 * (100 + percent));
        x += chase(round, 40000);
        x += divide(round, 40000);
        x += collatz(round, 100000);
    }
    printf("%llu\n", (unsigned long long)x);
    return 0;
}
