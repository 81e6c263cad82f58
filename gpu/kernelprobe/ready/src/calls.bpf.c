// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Counts the launches of each kernel, with their blocks and warps.
#include "common.h"

struct counts {
    __u64 launches, blocks, warps;
};

MAP(calls, BPF_MAP_TYPE_HASH, 4096, xtop_kernel_id, struct counts);

// Additions to one word take turns, so the first thread speaks for the whole launch.
SEC("kprobe")
int cuda__count(void) {
    if (xtop_warp_index() != 0 || bpf_get_lane_id() != 0) {
        return 0;
    }
    xtop_kernel_id kernel = xtop_kernel();
    struct counts *counts = entry(&calls, &kernel);
    if (!counts) {
        return 0;
    }
    __u64 x, y, z;
    bpf_get_grid_dim(&x, &y, &z);
    __u64 blocks = x * y * z;
    bpf_get_block_dim(&x, &y, &z);
    ADD(counts->launches, 1);
    ADD(counts->blocks, blocks);
    ADD(counts->warps, blocks * ((x * y * z + 31) / 32));
    return 0;
}
