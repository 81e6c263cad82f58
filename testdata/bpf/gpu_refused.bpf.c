// Programs that must not run on a GPU. The comment on each says why.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop_gpu.h"

static void (*const bpf_cuda_exit)(void) = (void *)507;

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4);
    __type(key, __u32);
    __type(value, __u64);
} recent SEC(".maps");

volatile __u64 words[2];

static long nothing(void) { return 0; }
static long thousand(void) { return bpf_loop(1000, nothing, 0, 0) == 0; }
static long pause(void) { return (long)xtop_delay(1); }

__noinline int slow(void) { return (int)bpf_loop(200000, nothing, 0, 0); }

SEC("kprobe/k") int cuda__exits(void) { // would change the application's results
    bpf_cuda_exit();
    return 0;
}

SEC("kprobe/k") int cuda__spins(void) { // may never end
    while (words[0] == 0) {
    }
    return 0;
}

SEC("kprobe/k") int cuda__nested(void) { // more than 1048576 instructions
    return (int)bpf_loop(1000, thousand, 0, 0);
}

SEC("kprobe/k") int cuda__unbounded(void) { // more than 1048576 instructions
    return (int)bpf_loop(words[0], nothing, 0, 0);
}

SEC("kprobe/k") int cuda__repeats(void) { // more than 1048576 instructions
    return slow() + slow() + slow();
}

SEC("kprobe/k") int cuda__dawdles(void) { // more than 1048576 instructions
    return (int)bpf_loop(100, pause, 0, 0);
}

SEC("kprobe/k") int cuda__misaligned(void) { // misaligned
    return *(volatile int *)((char *)words + 2);
}

SEC("kprobe/k") int cuda__misaligned_output(void) { // misaligned
    __u64 *odd = (__u64 *)((char *)words + 4);
    return (int)bpf_get_block_idx(odd, odd, odd);
}

SEC("kprobe/k") int cuda__reads_the_host(void) { // bpf_probe_read_user is not supported
    int word = 0;
    return (int)bpf_probe_read_user(&word, sizeof(word), 0);
}

SEC("kprobe/k") int cuda__evicts(void) { // map type LRUHash
    return bpf_map_lookup_elem(&recent, &(__u32){0}) != 0;
}

SEC("kprobe/k") int cuda__reads_parameters(const int *context) { // the context has 0 bytes
    return *context;
}

SEC("kprobe/k") int cuda__prints_anything(void) { // at a fixed place
    return (int)ebpf_puts((char *)words + words[0]);
}
