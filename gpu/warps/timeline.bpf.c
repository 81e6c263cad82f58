// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The warp timeline: each warp writes when and where it started, and when it ended, into a slot of its own.
//
// All lanes store to the same place, which costs one transaction and no branch. Lanes that end at different times
// each store, and the last one stands. Every instruction counts: a warp of an elementwise kernel has only about 100.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop_gpu.h"

#define TIME_BITS 48

struct warp {
    __u64 start; // with the SM above the time
    __u64 end;
};

// xtop sets these for each launch shape, and the compiler folds them. Wrong ones spoil the timeline, never the memory.
const volatile __u32 last_slot;       // one less than a power of two
const volatile __u32 warps_per_block; // if the grid and the block have one dimension; else 0

struct {
    __uint(type, BPF_MAP_TYPE_GPU_ARRAY_MAP);
    __uint(max_entries, 1); // last_slot + 1
    __type(key, __u32);
    __type(value, struct warp);
} warps SEC(".maps");

static __always_inline struct warp *own_slot(void) {
    __u32 index = 0;
    if (warps_per_block) {
        __u64 block = 0;
        __u64 thread = 0;
        __u64 unused[2];
        bpf_get_block_idx(&block, &unused[0], &unused[1]);
        bpf_get_thread_idx(&thread, &unused[0], &unused[1]);
        index = ((__u32)block * warps_per_block) + ((__u32)thread / 32);
    } else {
        __u64 wide = xtop_warp_index();
        index = wide < last_slot ? wide : last_slot;
    }
    index &= last_slot;
    return bpf_map_lookup_elem(&warps, &index);
}

SEC("kprobe/kernel")
int cuda__warp_starts(void) {
    __u64 time = bpf_get_globaltimer();
    struct warp *warp = own_slot();
    if (warp) {
        warp->start = (time & ((1ULL << TIME_BITS) - 1)) | bpf_get_sm_id() << TIME_BITS;
    }
    return 0;
}

SEC("kretprobe/kernel")
int cuda__warp_ends(void) {
    __u64 time = bpf_get_globaltimer();
    struct warp *warp = own_slot();
    if (warp) {
        warp->end = time;
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
