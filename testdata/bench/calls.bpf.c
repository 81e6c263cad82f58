// SPDX-License-Identifier: MIT OR GPL-2.0
// What bpftrace makes of `@n = count()`, and of `@start[tid] = nsecs` with `@h = hist(nsecs - @start[tid])`.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 64);
    __type(key, __u32);
    __type(value, __u64);
} counts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, __u64);
} starts SEC(".maps");

static __always_inline int add(__u32 index) {
    __u64 *n = bpf_map_lookup_elem(&counts, &index);
    if (n) {
        ++*n;
    }
    return 0;
}

SEC("uprobe") int count(void) { return add(0); }

SEC("uprobe") int enter(void) {
    __u32 tid = bpf_get_current_pid_tgid();
    __u64 now = bpf_ktime_get_ns();
    bpf_map_update_elem(&starts, &tid, &now, BPF_ANY);
    return 0;
}

SEC("uretprobe") int leave(void) {
    __u32 tid = bpf_get_current_pid_tgid(), log = 0;
    __u64 *start = bpf_map_lookup_elem(&starts, &tid);
    if (!start) {
        return 0;
    }
    __u64 time = bpf_ktime_get_ns() - *start;
    for (int shift = 32; shift; shift /= 2) {
        if (time >> shift) {
            time >>= shift;
            log += shift;
        }
    }
    return add(log);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
