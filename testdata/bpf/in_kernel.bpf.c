// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A program for each kind of place in the kernel. Those on system calls count one process's getppid.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

const volatile __u32 process;
const volatile __u64 number;
extern __u32 LINUX_KERNEL_VERSION __kconfig;

enum place { TRACEPOINT, RAW, TYPED, CLOCK, TAIL, PLACES };

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(max_entries, PLACES);
    __type(key, __u32);
    __type(value, __u64);
} hits SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} events SEC(".maps");

static __noinline int count(__u32 place) {
    __u64 zero = 0;
    bpf_map_update_elem(&hits, &place, &zero, BPF_NOEXIST);
    __u64 *hit = bpf_map_lookup_elem(&hits, &place);
    if (hit) {
        __sync_fetch_and_add(hit, 1);
    }
    return 0;
}

static __always_inline int ours(void) { return bpf_get_current_pid_tgid() >> 32 == process; }

SEC("tracepoint")
int called_last(void) { return count(TAIL); }

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, 4);
    __array(values, int(void *));
} next SEC(".maps") = {.values = {(void *)&called_last}};

SEC("tracepoint/syscalls/sys_enter_getppid")
int on_tracepoint(void *ctx) {
    if (!ours()) {
        return 0;
    }
    __u32 version = LINUX_KERNEL_VERSION;
    bpf_ringbuf_output(&ring, &version, sizeof version, 0);
    bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, &version, sizeof version);
    bpf_printk("asked by %u", process);
    count(TRACEPOINT);
    bpf_tail_call(ctx, &next, 0);
    return 0;
}

SEC("raw_tp/sys_enter")
int on_raw(__u64 *args) { return ours() && args[1] == number ? count(RAW) : 0; }

SEC("tp_btf/sys_enter")
int on_typed(__u64 *args) { return ours() && args[1] == number ? count(TYPED) : 0; }

SEC("perf_event")
int on_clock(void) { return count(CLOCK); }

SEC("tracepoint/syscalls/no_such_thing")
int nowhere(void) { return 0; }

SEC("uprobe")
int meddles(void) {
    char byte = 0;
    return (int)bpf_probe_write_user((void *)1, &byte, 1);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
