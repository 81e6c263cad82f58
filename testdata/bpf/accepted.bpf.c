// Programs that must verify, written as tracing tools are.
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

struct event {
    __u64 pid;
    char text[56];
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, __u32);
    __type(value, __u64);
} starts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} events SEC(".maps");

// libbpf's usdt.bpf.h declares its maps weak.
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u32);
} stages SEC(".maps") __weak;

enum unit { NANOSECONDS, MICROSECONDS };

const volatile bool use_task = false;
const volatile enum unit unit = NANOSECONDS;
const volatile short last_slot = 31;
const volatile char prefix[4] = "";
__u64 histogram[32];
char path[256];

__noinline int bucket(__u64 value) {
    int slot = 0;
    while (value > 1 && slot < 64) {
        value >>= 1;
        slot++;
    }
    return slot;
}

static __noinline void count(__u64 value) {
    __u64 slot = bucket(unit == MICROSECONDS ? value / 1000 : value);
    barrier_var(slot); // or clang relies on the range of bucket, which the verifier does not
    if (slot > (__u64)last_slot) {
        slot = last_slot;
    }
    __sync_fetch_and_add(&histogram[slot], 1);
}

SEC("uprobe")
int enter(void *ctx) {
    __u32 thread = bpf_get_current_pid_tgid();
    __u64 now = use_task ? bpf_get_current_task() : bpf_ktime_get_ns();
    bpf_map_update_elem(&starts, &thread, &now, BPF_ANY);
    bpf_tail_call(ctx, &stages, 1);
    return 0;
}

SEC("uretprobe/libc.so.6:malloc")
int leave(void) {
    __u32 thread = bpf_get_current_pid_tgid();
    __u64 *start = bpf_map_lookup_elem(&starts, &thread);
    if (start) {
        count(bpf_ktime_get_ns() - *start);
        bpf_map_delete_elem(&starts, &thread);
    }
    return 0;
}

SEC("tracepoint/syscalls/sys_enter_openat")
int opened(const __u64 *ctx) {
    struct event *event = bpf_ringbuf_reserve(&events, sizeof *event, 0);
    if (!event) {
        return 0;
    }
    event->pid = bpf_get_current_pid_tgid() >> 32;
    long length = bpf_probe_read_user_str(event->text, sizeof event->text, (void *)ctx[3]);
    if (length <= 0 || (prefix[0] && event->text[0] != prefix[0])) {
        bpf_ringbuf_discard(event, 0);
        return 0;
    }
    event->text[length - 1] = '\n';
    bpf_ringbuf_submit(event, 0);
    bpf_printk("%ld bytes", length);
    return 0;
}

struct scan {
    __u32 slashes, last;
    const char *text;
};

static long scan_byte(__u64 index, struct scan *scan) {
    if (scan->text[index] == '/') {
        scan->slashes++;
        scan->last = index;
    }
    return scan->text[index] == 0;
}

SEC("usdt")
int scanned(void) {
    struct scan scan = {};
    scan.text = path;
    bpf_loop(sizeof path, scan_byte, &scan, 0);
    path[scan.last] = 0;
    return (int)scan.slashes;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
