// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Asks how a kernel would fare on far memory, such as CXL's. In half of its launches, each load from global memory and
// each atomic operation there first waits. The other half has the same probes and no wait, for comparison.
//
// Loads that would be in flight together wait one after another, so the slowdown is an upper bound. Bandwidth is not limited.
#include "common.h"

const volatile __u64 extra_ns = 250;

struct half {
    __u64 warps, total_ns;
    __u64 mean_warp_ns;
};

struct halves {
    struct half near, far;
};

MAP(kernels, BPF_MAP_TYPE_HASH, 4096, xtop_kernel_id, struct halves);
MAP(_starts, XTOP_MAP_TYPE_WARP_ARRAY, 1, __u32, __u64);

// A hash, so that a loop of launches does not always put a kernel in the same half.
static __always_inline __u32 is_far(void) {
    __u32 hash = xtop_grid_id() * 0x9e3779b1;
    return (hash ^ hash >> 15) * 0x85ebca6b >> 31;
}

// One warp in 17 is timed, since their additions take turns.
static __always_inline __u64 *start_of_warp(void) { return (__u32)xtop_warp_index() % 17 == 0 ? own(&_starts) : NULL; }

SEC("gpu/memory")
int wait(const struct xtop_site *site) {
    if (site->space == XTOP_GLOBAL && site->kind != XTOP_STORE) {
        xtop_delay(is_far() ? extra_ns : 0);
    }
    return 0;
}

SEC("kprobe")
int cuda__enter(void) {
    __u64 *start = start_of_warp();
    if (start) {
        *start = bpf_get_globaltimer();
    }
    return 0;
}

SEC("kretprobe")
int cuda__leave(void) {
    __u64 now = bpf_get_globaltimer();
    __u64 *start = bpf_get_lane_id() == 0 ? start_of_warp() : NULL;
    xtop_kernel_id kernel = xtop_kernel();
    struct halves *halves = start ? entry(&kernels, &kernel) : NULL;
    if (!halves) {
        return 0;
    }
    struct half *half = is_far() ? &halves->far : &halves->near;
    __u64 took = now - *start, total = __sync_fetch_and_add(&half->total_ns, took) + took;
    half->mean_warp_ns = total / (__sync_fetch_and_add(&half->warps, 1) + 1);
    return 0;
}
