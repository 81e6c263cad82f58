// Written as objects for bpftime are: no header of xtop's, numbers for helpers and maps, and no global data.
#define BPF_NO_GLOBAL_DATA
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

typedef __u64 (*coordinates)(__u64 *, __u64 *, __u64 *);
static void (*const ebpf_puts)(const char *) = (void *)501;
static __u64 (*const bpf_get_globaltimer)(void) = (void *)502;
static const coordinates bpf_get_block_idx = (void *)503, bpf_get_block_dim = (void *)504;
static const coordinates bpf_get_thread_idx = (void *)505, bpf_get_grid_dim = (void *)508;
static void (*const bpf_gpu_membar)(void) = (void *)506;
static __u64 (*const bpf_get_sm_id)(void) = (void *)509;
static __u64 (*const bpf_get_warp_id)(void) = (void *)510;
static __u64 (*const bpf_get_lane_id)(void) = (void *)511;

struct place {
    __u64 block[3], thread[3], block_size[3], grid_size[3];
    __u64 sm, warp, lane, time;
};

struct {
    __uint(type, 1527);
    __uint(max_entries, 4);
    __type(key, __u32);
    __type(value, struct place);
} places SEC(".maps");

struct {
    __uint(type, 1501);
    __uint(max_entries, 16);
    __type(key, __u32);
    __type(value, __u64);
} calls SEC(".maps");

static void count(__u32 key) {
    __u64 zero = 0;
    bpf_map_update_elem(&calls, &key, &zero, BPF_NOEXIST);
    __u64 *value = bpf_map_lookup_elem(&calls, &key);
    if (value) {
        __sync_fetch_and_add(value, 1);
    }
}

SEC("kprobe/__directly_run")
int cuda__where(void) {
    struct place p;
    bpf_get_block_idx(&p.block[0], &p.block[1], &p.block[2]);
    bpf_get_thread_idx(&p.thread[0], &p.thread[1], &p.thread[2]);
    bpf_get_block_dim(&p.block_size[0], &p.block_size[1], &p.block_size[2]);
    bpf_get_grid_dim(&p.grid_size[0], &p.grid_size[1], &p.grid_size[2]);
    p.sm = bpf_get_sm_id();
    p.warp = bpf_get_warp_id();
    p.lane = bpf_get_lane_id();
    p.time = bpf_get_globaltimer();
    bpf_perf_event_output(NULL, &places, 0, &p, sizeof(p));
    bpf_gpu_membar();
    if (p.block[0] + p.block[1] + p.block[2] + p.thread[0] + p.thread[1] + p.thread[2] == 0) {
        char text[] = "100%d plain";
        ebpf_puts(text);
        bpf_printk("grid of %d: %s", p.grid_size[0], text);
    }
    return 0;
}

SEC("kprobe/_Z7stridedPKfPfm,_Z5tallyPKjm")
int cuda__enter(void) {
    count(1);
    return 0;
}

SEC("kretprobe/cuda__Z7stridedPKfPfm")
int cuda__leave(void) {
    count(2);
    return 0;
}

SEC("kprobe/__memcapture")
int cuda__line(const char *line) {
    count(3);
    if (line[0] == 's' && bpf_get_lane_id() == 0) {
        bpf_printk("%s", line);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
