// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Counts its hits, for the package's example.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} calls SEC(".maps");

SEC("uprobe")
int count(void) {
    __u32 zero = 0;
    __u64 *n = bpf_map_lookup_elem(&calls, &zero);
    if (n) {
        ++*n;
    }
    return 0;
}
