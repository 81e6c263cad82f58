// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Measures the time from the call that launches a kernel to the start of its first warp, its wait in the stream included.
//
// The CPU's programs queue the time of each call under the launch's shape. The GPU's program takes them in turn. It
// starts later and so has missed some: as many as were ever the fewest in the queue. So figures are too low until the
// queue has once run empty, and wrong for a kernel whose shape is also that of one that is not probed.
#include "common.h"

#include "../../../../engine/include/registers.h"

#define SHAPE_BITS 8
#define DEPTH 1024 // launches that the driver lets wait

struct queue {
    __u64 calls;
    __u64 times[DEPTH];
};

struct reader {
    __u64 starts;
    __s64 missed;
};

struct latency {
    __u64 launches, total_ns, mean_ns, least_ns, most_ns;
};

MAP(_queues, BPF_MAP_TYPE_ARRAY, 1 << SHAPE_BITS, __u32, struct queue);
MAP(_readers, BPF_MAP_TYPE_ARRAY, 1 << SHAPE_BITS, __u32, struct reader);
MAP(latencies, BPF_MAP_TYPE_HASH, 4096, xtop_kernel_id, struct latency);

static __always_inline __u32 shape(__u32 grid_x, __u32 grid_y, __u32 block_x) {
    return ((grid_x * 31 + grid_y) * 1031 + block_x) * 0x9e3779b1 >> (32 - SHAPE_BITS);
}

static __always_inline int enqueue(__u32 key) {
    struct queue *queue = bpf_map_lookup_elem(&_queues, &key);
    if (queue) {
        queue->times[__sync_fetch_and_add(&queue->calls, 1) % DEPTH] = bpf_ktime_get_ns();
    }
    return 0;
}

SEC("uprobe/libcuda.so:cuLaunchKernel")
int launch(void *ctx) { return enqueue(shape(ARGUMENT(ctx, 1), ARGUMENT(ctx, 2), ARGUMENT(ctx, 4))); }

SEC("uprobe/libcuda.so:cuLaunchKernelEx")
int launch_ex(void *ctx) {
    __u32 sizes[4]; // the grid's, then the block's
    bpf_probe_read_user(sizes, sizeof(sizes), (void *)ARGUMENT(ctx, 0)); // NOLINT(performance-no-int-to-ptr): a register
    return enqueue(shape(sizes[0], sizes[1], sizes[3]));
}

// Returns when the launch that is starting was made, or 0.
static __always_inline __u64 dequeue(void) {
    __u64 grid_x, grid_y, block_x, unused;
    bpf_get_grid_dim(&grid_x, &grid_y, &unused);
    bpf_get_block_dim(&block_x, &unused, &unused);
    __u32 key = shape(grid_x, grid_y, block_x);
    struct queue *queue = bpf_map_lookup_elem(&_queues, &key);
    struct reader *reader = bpf_map_lookup_elem(&_readers, &key);
    if (!queue || !reader) {
        return 0;
    }
    __u64 started = reader->starts++;
    __s64 queued = (__s64)(queue->calls - started - 1);
    if (started == 0 || queued < reader->missed) {
        reader->missed = queued;
    }
    return queue->times[(started + reader->missed) % DEPTH];
}

SEC("kprobe")
int cuda__start(void) {
    if (xtop_warp_index() != 0 || bpf_get_lane_id() != 0) {
        return 0;
    }
    __u64 now = bpf_ktime_get_ns(), called = dequeue();
    xtop_kernel_id kernel = xtop_kernel();
    struct latency *latency = called != 0 && called < now ? entry(&latencies, &kernel) : NULL;
    if (!latency) {
        return 0;
    }
    __u64 took = now - called;
    latency->total_ns += took;
    latency->mean_ns = latency->total_ns / ++latency->launches;
    if (latency->least_ns == 0 || took < latency->least_ns) {
        latency->least_ns = took;
    }
    if (took > latency->most_ns) {
        latency->most_ns = took;
    }
    return 0;
}
