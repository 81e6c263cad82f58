// Programs for comparing JITs, each on 128 bytes of memory. -DWORKLOAD=name makes one the entry point.
// SPDX-License-Identifier: MIT OR GPL-2.0-only

#ifndef WORKLOAD
#define WORKLOAD hash
#endif

typedef unsigned long long u64;

enum { WORDS = 16, ROUNDS = 8 };

// What it costs to start any program.
static inline u64 empty(const volatile u64 *memory) { return memory[0]; }

static inline u64 hash(volatile u64 *memory) {
    u64 sum = 0xcbf29ce484222325;
    for (int i = 0; i < WORDS * 8; i++) {
        sum = (sum ^ ((volatile unsigned char *)memory)[i]) * 0x100000001b3;
    }
    return sum;
}

static inline u64 divide(volatile u64 *memory) {
    u64 sum = 0;
    for (int i = 0; i < WORDS * ROUNDS; i++) {
        u64 word = memory[i % WORDS];
        sum += (word / (i + 3)) + ((long long)word % (long long)(memory[(i + 1) % WORDS] | 1));
    }
    return sum;
}

// An odd-even transposition sort on the stack.
static inline u64 sort(volatile u64 *memory) {
    volatile u64 words[WORDS / 2];
    for (int i = 0; i < WORDS / 2; i++) {
        words[i] = memory[i];
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = round % 2; i + 1 < WORDS / 2; i += 2) {
            u64 left = words[i];
            u64 right = words[i + 1];
            words[i] = left < right ? left : right;
            words[i + 1] = left < right ? right : left;
        }
    }
    return words[WORDS / 4];
}

// What a latency probe does: a logarithm by shifts, then an atomic count.
static inline u64 histogram(volatile u64 *memory) {
    for (int i = 0; i < WORDS / 2; i++) {
        u64 value = memory[i];
        u64 log = 0;
        for (int step = 32; step >= 8; step /= 2) {
            u64 shift = (((value >> step) | -(value >> step)) >> 63) * step;
            value >>= shift;
            log |= shift;
        }
        __sync_fetch_and_add(&memory[(WORDS / 2) + ((log / 8) & 7)], 1);
    }
    return memory[WORDS / 2];
}

static __attribute__((noinline)) u64 mix(u64 sum, u64 word) {
    volatile u64 spilled = word;
    return (sum << (word & 7)) + (sum >> 5) + spilled;
}

static inline u64 calls(volatile u64 *memory) {
    u64 sum = 0;
    for (int i = 0; i < WORDS * ROUNDS; i++) {
        sum = mix(sum, memory[i % WORDS]);
    }
    return sum;
}

// The repeats make the cost of starting a program, which is greater in the kernel, too small to decide a comparison.
u64 entry(volatile u64 *memory) {
    enum { REPEATS = 32 };
    u64 sum = 0;
#pragma nounroll
    for (int i = 0; i < REPEATS; i++) {
        sum += WORKLOAD(memory);
    }
    return sum;
}
