// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Shows the work of each thread, as its time in the kernel. A thread with less to do stands out only if it leaves
// before the rest of its warp, or if they all do.
#include "common.h"

struct work {
    __u64 runs, busy_ns;
};

MAP(threads, BPF_MAP_TYPE_PERGPUTD_ARRAY_MAP, 1, __u32, struct work);
MAP(_starts, BPF_MAP_TYPE_PERGPUTD_ARRAY_MAP, 1, __u32, __u64);

SEC("kprobe")
int cuda__enter(void) {
    __u64 *start = own(&_starts);
    if (start) {
        *start = bpf_get_globaltimer();
    }
    return 0;
}

SEC("kretprobe")
int cuda__leave(void) {
    __u64 now = bpf_get_globaltimer();
    __u64 *start = own(&_starts);
    struct work *work = own(&threads);
    if (start && work) {
        work->runs++;
        work->busy_ns += now - *start;
    }
    return 0;
}
