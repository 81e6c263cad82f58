// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Shows how well each instruction's accesses to global memory coalesce. The memory system serves a warp's request in
// sectors of 32 bytes, so 32 * sectors is what was moved for the bytes that were asked for.
#include "common.h"

// One warp in so many is looked at.
const volatile __u32 every = 1;

struct pattern {
    __u64 coalesced, strided, scattered; // requests
    __u64 bytes, sectors;
    __s64 stride; // in bytes from lane to lane, of the last strided request
};

MAP(accesses, BPF_MAP_TYPE_HASH, 16384, xtop_site_id, struct pattern);

// Counts the different values among the lanes that make the call.
static __always_inline __u32 distinct(__u64 value) {
    __u64 is_first = bpf_get_lane_id() == first_of(xtop_lanes_with(value));
    __u32 alike = __builtin_popcount((__u32)xtop_lanes_with(is_first));
    return is_first ? alike : 0;
}

SEC("gpu/memory")
int access(const struct xtop_site *site) {
    if (site->space != XTOP_GLOBAL || xtop_warp_index() % every != 0) {
        return 0;
    }
    __u32 lanes = xtop_active_lanes(), first = first_of(lanes), second = first_of(lanes & (lanes - 1));
    __u64 start = xtop_from_lane(site->address, first);
    __s64 stride = (__s64)(xtop_from_lane(site->address, second) - start);
    __u64 lane = bpf_get_lane_id();
    __u32 regular = xtop_lanes_with((site->address - start) * (second - first) - stride * (lane - first));
    __u64 sectors = distinct(site->address / 32), bytes = site->size * distinct(site->address);

    xtop_site_id id = site->id;
    struct pattern *pattern = lane == first ? entry(&accesses, &id) : NULL;
    if (!pattern) {
        return 0;
    }
    ADD(pattern->bytes, bytes);
    ADD(pattern->sectors, sectors);
    if (sectors <= (bytes + 31) / 32 + 1) { // one more where it is not aligned
        ADD(pattern->coalesced, 1);
    } else if (regular == lanes) {
        ADD(pattern->strided, 1);
        __s64 size = (__s64)((__u64)(stride < 0 ? -stride : stride) / (second - first)); // -mcpu=v3 cannot divide with signs
        pattern->stride = stride < 0 ? -size : size;
    } else {
        ADD(pattern->scattered, 1);
    }
    return 0;
}
