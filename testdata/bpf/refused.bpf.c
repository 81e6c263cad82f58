// Each program is refused at the line that says why.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} counts SEC(".maps");

__u64 slots[8];

extern void bpf_rcu_read_lock(void) __ksym;

SEC("uprobe")
int untested(void) {
    __u32 key = 0;
    __u64 *count = bpf_map_lookup_elem(&counts, &key);
    *count = 1; // refused: test it for null first
    return 0;
}

static __noinline void mark(__u64 slot) {
    slots[slot] = 1; // refused: out of bounds
}

SEC("uprobe")
int off_by_one(const __u64 *ctx) {
    if (ctx[0] <= 8) {
        mark(ctx[0]);
    }
    return 0;
}

SEC("uprobe")
int target_memory(int **ctx) {
    return *ctx[0]; // refused: not a pointer to the program's memory
}

SEC("uprobe")
int kernel_function(void) {
    bpf_rcu_read_lock(); // refused: does not define bpf_rcu_read_lock
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
