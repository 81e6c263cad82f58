// Programs for xtop probe, in variants. STEP is what each call of tick adds to a map.
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#ifndef STEP
#define STEP 1
#endif

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u64);
} calls SEC(".maps");

#ifdef KERNEL
SEC("raw_tp/sched_switch")
#else
SEC("uprobe/calls:tick")
#endif
int count(void) {
    __u32 key = STEP != 1;
    __u64 *value = bpf_map_lookup_elem(&calls, &key);
#ifndef UNSAFE
    if (!value) {
        return 0;
    }
#endif
    if (__sync_fetch_and_add(value, STEP) == 0) {
        bpf_printk("first of step %d", STEP);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
