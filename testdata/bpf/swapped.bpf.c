// An object whose definitions a test changes with -D.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#ifndef ENTRIES
#define ENTRIES 8
#endif
#ifndef SECOND
#define SECOND bytes
#endif

struct totals {
    __u64 calls, SECOND;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, ENTRIES);
    __type(key, __u32);
    __type(value, struct totals);
} totals SEC(".maps");

const volatile __u64 step = 1;
__u64 runs = 100;

SEC("uprobe")
int count(void) {
    __u32 key = 0;
    struct totals *found = bpf_map_lookup_elem(&totals, &key);
    if (found) {
        found->calls += step;
    }
    return (int)++runs;
}

SEC("uprobe")
int idle(void) { return 0; }
