// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Counts the calls of malloc by the size that they ask for.
//
//     xtop probe allocations.bpf.o -d 10s PID
#include <linux/bpf.h>
#include <linux/ptrace.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u64);
} sizes SEC(".maps");

SEC("uprobe/libc:malloc")
int BPF_KPROBE(count, __u64 size) {
    __u64 zero = 0;
    bpf_map_update_elem(&sizes, &size, &zero, BPF_NOEXIST);
    __u64 *calls = bpf_map_lookup_elem(&sizes, &size);
    if (calls) {
        ++*calls;
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
