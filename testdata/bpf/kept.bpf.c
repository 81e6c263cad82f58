// State of every kind that is kept across restarts. engine/testdata/stored-v1 was made from it, so its layout must stay.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#ifndef ENTRIES
#define ENTRIES 64
#endif

struct pair {
    __u64 number, complement;
};

#define MAP(name, kind, entries, type_of_value)                                                                        \
    struct {                                                                                                           \
        __uint(type, BPF_MAP_TYPE_##kind);                                                                             \
        __uint(max_entries, entries);                                                                                  \
        __type(key, __u32);                                                                                            \
        __type(value, type_of_value);                                                                                  \
    } name SEC(".maps")

MAP(pairs, HASH, ENTRIES, struct pair);
MAP(recent, LRU_HASH, 1024, __u32);
MAP(counts, PERCPU_HASH, 16, struct pair);
MAP(rows, ARRAY, 300, struct pair);
MAP(totals, PERCPU_ARRAY, 4, __u64);
MAP(_passing, ARRAY, 1, __u64);
#ifdef ADDED
MAP(added, ARRAY, 1, __u64);
#endif

__u64 hits;
struct pair history[300];
int credit = 1000;
char label[12] = "first";
const volatile __u64 step = 1;

static __always_inline void add(void *map, __u32 key) {
    __u64 *value = bpf_map_lookup_elem(map, &key);
    if (value) {
        __sync_fetch_and_add(value, step);
    }
}

// Changes each map once.
SEC("uprobe")
int hit(void) {
    const __u64 number = __sync_fetch_and_add(&hits, step) + step;
    const struct pair pair = {number, ~number}, zeros = {};
    const __u32 zero = 0, now = number, before = number - step;
    bpf_map_delete_elem(&pairs, &before);
    bpf_map_update_elem(&pairs, &now, &pair, BPF_ANY);
    bpf_map_update_elem(&recent, &zero, &now, BPF_ANY);
    bpf_map_update_elem(&counts, &zero, &zeros, BPF_NOEXIST);
    add(&counts, 0);
    add(&rows, 299);
    add(&totals, 3);
    add(&_passing, 0);
#ifdef ADDED
    add(&added, 0);
#endif
    history[299].number = number;
    credit--;
    return 0;
}

// Gives a key a number and its complement, or deletes it for 0.
SEC("uprobe")
int put(const __u64 *ctx) {
    const __u32 key = ctx[0];
    const struct pair pair = {ctx[1], ~ctx[1]};
    return (int)(pair.number ? bpf_map_update_elem(&pairs, &key, &pair, BPF_ANY) : bpf_map_delete_elem(&pairs, &key));
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
