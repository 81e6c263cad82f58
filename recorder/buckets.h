// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The histogram of recorder.Calls, for BPF programs. calls.go has the same function.
#ifndef XTOP_BUCKETS_H
#define XTOP_BUCKETS_H

#define BUCKET_BITS 4
#define MAX_BUCKETS 640

// bucket_of returns the bucket of a duration in nanoseconds, below MAX_BUCKETS. It finds the highest bit without
// branches, so that a verifier has one path to follow.
static inline __attribute__((always_inline)) unsigned long long bucket_of(unsigned long long ns)
{
    unsigned long long rest = ns >> BUCKET_BITS, shift = 0;
#pragma unroll
    for (int step = 32; step > 0; step /= 2) {
        unsigned long long above = -(rest >> step);
        __asm__ volatile("" : "+r"(above)); // or the compiler makes a branch of it again
        unsigned long long by = (above >> 63) * step;
        rest >>= by;
        shift += by;
    }
    unsigned long long bucket = (shift << BUCKET_BITS) + (ns >> shift);
    __asm__ volatile("" : "+r"(bucket));
    return bucket < MAX_BUCKETS ? bucket : MAX_BUCKETS - 1;
}

#endif
