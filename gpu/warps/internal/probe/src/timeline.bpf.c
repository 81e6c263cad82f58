// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The warp timeline: each warp writes when and where it started, and when it ended, into a slot of its own.
//
// All lanes store to the same place, which costs one transaction and no branch. Lanes that end at different times
// each store, and the last one stands. Every instruction counts: a warp of an elementwise kernel has only about 100.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../../../../engine/include/xtop_gpu.h"

#define TIME_BITS 48
#define MOST_SLOTS 4194304
#ifndef SLOTS
#define SLOTS 65536
#endif

struct warp {
    __u64 start; // with the SM above the time
    __u64 end;
};

// A variable and not a map, so that the verifier's bounds stand in for the test of a lookup.
struct warp warps[SLOTS];

// With the most slots, warps that find none share the last. With fewer, xtop takes the launch again with more.
static __always_inline struct warp *own_slot(void) {
    __u64 index = (__u32)xtop_warp_index();
    if (SLOTS < MOST_SLOTS) {
        return &warps[index % SLOTS];
    }
    barrier_var(index); // or clang tests one copy and uses another, which the verifier knows nothing of
    return &warps[index < SLOTS ? index : SLOTS - 1];
}

SEC("kprobe/kernel")
int cuda__warp_starts(void) {
    __u64 time = bpf_get_globaltimer();
    __u64 sm = bpf_get_sm_id();
    own_slot()->start = (time & ((1ULL << TIME_BITS) - 1)) | sm << TIME_BITS;
    return 0;
}

SEC("kretprobe/kernel")
int cuda__warp_ends(void) {
    __u64 time = bpf_get_globaltimer();
    own_slot()->end = time;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
