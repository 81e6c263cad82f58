// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Counts the hits of a USDT marker by its first argument.
//
//     xtop probe markers.bpf.o --attach on_marker=python:gc__start PID
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/usdt.bpf.h>

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, long);
    __type(value, __u64);
} hits SEC(".maps");

SEC("usdt")
int BPF_USDT(on_marker, long argument) {
    __u64 zero = 0;
    bpf_map_update_elem(&hits, &argument, &zero, BPF_NOEXIST);
    __u64 *count = bpf_map_lookup_elem(&hits, &argument);
    if (count) {
        __sync_fetch_and_add(count, 1);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
