// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What xtop's engine offers inside GPU kernels. Include it after bpf_helpers.h. docs/gpu-probes.md has the details.
#pragma once

// bpftime's map types.
#define BPF_MAP_TYPE_GPU_HASH_MAP 1501
#define BPF_MAP_TYPE_PERGPUTD_ARRAY_MAP 1502 // a value for each key and thread
#define BPF_MAP_TYPE_GPU_ARRAY_MAP 1503
#define BPF_MAP_TYPE_GPU_RINGBUF_MAP 1527 // for bpf_perf_event_output; max_entries counts records a thread

#define XTOP_MAP_TYPE_WARP_ARRAY 1600 // a value for each key and warp

// bpftime's helpers.
static long (*const ebpf_puts)(const char *text) = (void *)501;
static __u64 (*const bpf_get_globaltimer)(void) = (void *)502; // nanoseconds on the GPU's own clock
static __u64 (*const bpf_get_block_idx)(__u64 *x, __u64 *y, __u64 *z) = (void *)503;
static __u64 (*const bpf_get_block_dim)(__u64 *x, __u64 *y, __u64 *z) = (void *)504;
static __u64 (*const bpf_get_thread_idx)(__u64 *x, __u64 *y, __u64 *z) = (void *)505;
static __u64 (*const bpf_gpu_membar)(void) = (void *)506;
static __u64 (*const bpf_get_grid_dim)(__u64 *x, __u64 *y, __u64 *z) = (void *)508;
static __u64 (*const bpf_get_sm_id)(void) = (void *)509;
static __u64 (*const bpf_get_warp_id)(void) = (void *)510; // the warp's slot in its SM, not its place in the block
static __u64 (*const bpf_get_lane_id)(void) = (void *)511;

// The numbers of the block, the warp and the thread in the grid, with x varying fastest.
static __u64 (*const xtop_block_index)(void) = (void *)600;
static __u64 (*const xtop_warp_index)(void) = (void *)601;
static __u64 (*const xtop_thread_index)(void) = (void *)602;
// A bit for each lane of the warp that is making this call.
static __u64 (*const xtop_active_lanes)(void) = (void *)603;
// 1 in the lowest of those lanes.
static __u64 (*const xtop_is_first_lane)(void) = (void *)604;
// Those of the lanes that pass the same value as this one.
static __u64 (*const xtop_lanes_with)(__u64 value) = (void *)605;
// A number that tells this launch from the others of its context.
static __u64 (*const xtop_grid_id)(void) = (void *)606;
// Holds the calling lanes for a time, of at most 50 microseconds.
static __u64 (*const xtop_delay)(__u64 nanoseconds) = (void *)607;
// The value that another of those lanes passes, or this one's own if that lane is not among them.
static __u64 (*const xtop_from_lane)(__u64 value, __u64 lane) = (void *)608;

// As the key of a map, these are printed as the kernel's name, and as the instruction with its place in the source.
typedef __u32 xtop_kernel_id;
typedef __u32 xtop_site_id;

static xtop_kernel_id (*const xtop_kernel)(void) = (void *)609;

enum xtop_site_kind { XTOP_LOAD = 1, XTOP_STORE, XTOP_ATOMIC, XTOP_BARRIER };
enum xtop_space { XTOP_GLOBAL = 1, XTOP_SHARED, XTOP_LOCAL, XTOP_CONSTANT };

// The context of programs in the sections gpu/load, gpu/store, gpu/atomic, gpu/memory (those three) and gpu/barrier.
struct xtop_site {
    __u64 address; // within its space; 0 at a barrier
    __u64 size;    // bytes that this thread accesses
    __u64 kind;
    __u64 space;
    __u64 id; // an xtop_site_id
};
