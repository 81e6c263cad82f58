// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Reports each call of any function that takes longer than min_ns, with its first argument and its result.
//
//     xtop probe slow_calls.bpf.o --attach enter=libc:read --attach leave=ret:libc:read --set min_ns=1000000 PID
#include <linux/bpf.h>
#include <linux/ptrace.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

const volatile __u64 min_ns = 0;
__u64 calls;

struct start {
    __u64 time;
    long argument;
};

struct event {
    __u64 thread;
    __u64 ns;
    long argument;
    long result;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, struct start);
} starts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} slow SEC(".maps");

SEC("uprobe")
int BPF_KPROBE(enter, long argument) {
    __u32 thread = bpf_get_current_pid_tgid();
    struct start start = {bpf_ktime_get_ns(), argument};
    bpf_map_update_elem(&starts, &thread, &start, BPF_ANY);
    __sync_fetch_and_add(&calls, 1);
    return 0;
}

SEC("uretprobe")
int BPF_KRETPROBE(leave, long result) {
    __u32 thread = bpf_get_current_pid_tgid();
    struct start *start = bpf_map_lookup_elem(&starts, &thread);
    if (!start) {
        return 0;
    }
    struct event event = {thread, bpf_ktime_get_ns() - start->time, start->argument, result};
    bpf_map_delete_elem(&starts, &thread);
    if (event.ns >= min_ns) {
        bpf_ringbuf_output(&slow, &event, sizeof event, 0);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
