// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// A table of cells is a set of sparse histograms: one lookup counts a case, whatever its duration and its error.
// The program defines control first, with the fields table, filled and dropped.
#ifndef XTOP_CELLS_H
#define XTOP_CELLS_H

#include <linux/bpf.h>
#include <linux/types.h>

#include <bpf/bpf_helpers.h>

#define UNTIMED 0xffff // in place of a bucket
#define OTHER_OBJECTS 1

struct key {
    __u64 object; // what names.h gave, or 0
    __u32 pid;
    __u32 request;
    __u16 op;
    __u16 bucket;
    __u16 error;
    __u16 whole; // it began while every case was followed, so it stands for no others
};

struct cell {
    __u64 count;
    __u64 total;
    __u64 bytes;
};

#define MAX_CELLS 8192

// xtop empties one table while the programs fill the other.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_CELLS);
    __type(key, struct key);
    __type(value, struct cell);
} even SEC(".maps"), odd SEC(".maps");

static __always_inline int add_to(void *table, const struct key *key, __u64 duration, __u64 bytes) {
    struct cell *cell = bpf_map_lookup_elem(table, key);
    if (!cell) {
        return 0;
    }
    __sync_fetch_and_add(&cell->count, 1);
    __sync_fetch_and_add(&cell->total, duration);
    if (bytes) {
        __sync_fetch_and_add(&cell->bytes, bytes);
    }
    return 1;
}

// count adds a case, and returns whether it is the first in its cell. The slowest case of an interval always is, or is
// within a bucket's width of one that was, so no other needs a second look.
__noinline int count(const struct key *row, __u64 duration, __u64 bytes) {
    if (!row) {
        return 0;
    }
    void *table = control.table ? (void *)&odd : (void *)&even;
    struct key key = *row; // older kernels want a key on the stack
    if (add_to(table, &key, duration, bytes)) {
        return 0;
    }
    // What is left of a table that fills up is kept for totals.
    if (control.filled > MAX_CELLS / 2 && key.object) {
        key.object = OTHER_OBJECTS;
    }
    if (control.filled > MAX_CELLS * 3 / 4) {
        key.pid = 0;
    }
    struct cell first = {.count = 1, .total = duration, .bytes = bytes};
    if (!bpf_map_update_elem(table, &key, &first, BPF_NOEXIST)) {
        __sync_fetch_and_add(&control.filled, 1);
        return 1;
    }
    if (!add_to(table, &key, duration, bytes)) {
        __sync_fetch_and_add(&control.dropped, 1);
    }
    return 0;
}

#endif
