// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Prints when threads leave a kernel: a record for the lanes of a warp that leave together.
#include "common.h"

// Only the first warps of each launch report.
const volatile __u64 warps = 4;

struct exit {
    __u64 launch, warp;
    __u64 at_ns;    // on the GPU's clock
    __u64 after_ns; // since the warp started
    __u32 lanes;    // a bit for each
    __u32 sm;
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
    __type(value, struct exit);
} exits SEC(".maps");

MAP(_starts, XTOP_MAP_TYPE_WARP_ARRAY, 1, __u32, __u64);

static __always_inline __u64 *start_of_warp(void) { return xtop_warp_index() < warps ? own(&_starts) : NULL; }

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
    __u32 lanes = xtop_active_lanes();
    __u64 *start = start_of_warp();
    if (start && bpf_get_lane_id() == first_of(lanes)) {
        struct exit record = {xtop_grid_id(), xtop_warp_index(), now, now - *start, lanes, bpf_get_sm_id()};
        bpf_ringbuf_output(&exits, &record, sizeof(record), 0);
    }
    return 0;
}
