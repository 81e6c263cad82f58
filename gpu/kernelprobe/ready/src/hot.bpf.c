// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Finds the 128-byte lines of global memory that warps ask for far more often than others.
//
// There are too many lines to count each. So each is counted in a cell that it shares, and only a line whose cell is
// well above the mean gets an entry of its own.
#include "common.h"

#define CELLS (1 << 16)
#define LINE_BYTES 128
#define BATCH 16

// How many times as often as others.
const volatile __u64 factor = 16;

struct totals {
    __u64 cells;    // that are in use
    __u64 requests; // counted in batches, so that warps seldom take turns at it
};

// Requests since the line became hot.
MAP(hot_lines, BPF_MAP_TYPE_HASH, 1024, void *, __u64);
MAP(_cells, BPF_MAP_TYPE_ARRAY, CELLS, __u32, __u64);
MAP(_totals, BPF_MAP_TYPE_ARRAY, 1, __u32, struct totals);

SEC("gpu/memory")
int access(const struct xtop_site *site) {
    __u64 line = site->address / LINE_BYTES;
    if (site->space != XTOP_GLOBAL || bpf_get_lane_id() != first_of(xtop_lanes_with(line))) {
        return 0;
    }
    __u32 key = line * 0x9e3779b97f4a7c15 >> 48;
    __u64 *cell = bpf_map_lookup_elem(&_cells, &key);
    struct totals *totals = own(&_totals);
    if (!cell || !totals) {
        return 0;
    }
    __u64 before = __sync_fetch_and_add(cell, 1);
    if (before == 0) {
        ADD(totals->cells, 1);
    }
    if (before % BATCH == 0) {
        ADD(totals->requests, before == 0 ? 1 : BATCH);
    }
    if (before < factor * BATCH || before * totals->cells < factor * totals->requests) {
        return 0;
    }
    __u64 address = line * LINE_BYTES;
    __u64 *hot = entry(&hot_lines, &address);
    if (hot) {
        ADD(*hot, 1);
    }
    return 0;
}
