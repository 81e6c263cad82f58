// The usual work of a probe, a kind to a program, for timing beside the kernel. Each repeats it, to hide the cost of a run.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define MAP(name, kind, entries)                                                                                       \
    struct {                                                                                                           \
        __uint(type, BPF_MAP_TYPE_##kind);                                                                             \
        __uint(max_entries, entries);                                                                                  \
        __type(key, __u32);                                                                                            \
        __type(value, __u64);                                                                                          \
    } name SEC(".maps")

MAP(counts, PERCPU_ARRAY, 4);
MAP(totals, PERCPU_HASH, 1024);
MAP(starts, HASH, 10240);
MAP(recent, LRU_HASH, 1024);

#define PROGRAM(name)                                                                                                  \
    static __always_inline void name##_once(__u32 key);                                                                \
    SEC("uprobe")                                                                                                      \
    int name(const __u64 *ctx) {                                                                                       \
        __u32 key = ctx[0];                                                                                            \
        __u64 repeats = ctx[1] & 127;                                                                                  \
        for (__u64 i = 0; i < repeats; i++) {                                                                          \
            name##_once(key);                                                                                          \
        }                                                                                                              \
        return 0;                                                                                                      \
    }                                                                                                                  \
    static __always_inline void name##_once(__attribute__((unused)) __u32 key)

static __always_inline void count(void *map, __u32 key) {
    __u64 one = 1;
    __u64 *found = bpf_map_lookup_elem(map, &key);
    if (found) {
        *found += 1;
    } else {
        bpf_map_update_elem(map, &key, &one, BPF_NOEXIST);
    }
}

PROGRAM(cpu_array) { count(&counts, 1); }
PROGRAM(cpu_hash) { count(&totals, 1); }
PROGRAM(lru_hash) { count(&recent, key); }
PROGRAM(clock) { bpf_ktime_get_ns(); }

// What a pair of latency probes does with its map.
PROGRAM(start_and_end) {
    __u64 now = 1;
    bpf_map_update_elem(&starts, &key, &now, BPF_ANY);
    if (bpf_map_lookup_elem(&starts, &key)) {
        bpf_map_delete_elem(&starts, &key);
    }
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
