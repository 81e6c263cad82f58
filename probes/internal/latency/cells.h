// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// A table of cells is a set of sparse histograms: one lookup counts a case, whatever its duration and its error.
#ifndef XTOP_CELLS_H
#define XTOP_CELLS_H

#include <linux/types.h>

#define UNTIMED 0xffff // in place of a bucket
#define OTHER_OBJECTS 1

struct key {
    __u64 object; // what names.h gave, or 0
    __u32 pid;
    __u32 request;
    __u16 op;
    __u16 bucket;
    __u32 error;
};

struct cell {
    __u64 count;
    __u64 total;
    __u64 bytes;
};

static inline __attribute__((always_inline)) void add_case(struct cell *cell, __u64 duration, __u64 bytes) {
    __sync_fetch_and_add(&cell->count, 1);
    __sync_fetch_and_add(&cell->total, duration);
    if (bytes) {
        __sync_fetch_and_add(&cell->bytes, bytes);
    }
}

#endif
