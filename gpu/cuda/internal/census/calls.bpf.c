//go:build ignore

// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Writes a record for each call of the driver's that is hooked. hits.go reads them.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../../../engine/include/registers.h"

// The low byte of a cookie says where a function has its arguments. The rest is for Go.
enum shape { SHAPE_OTHER, SHAPE_KERNEL, SHAPE_CONFIGURED, SHAPE_GRAPH, SHAPE_BEGIN_CAPTURE, SHAPE_END_CAPTURE };

#define STREAM_ON_STACK (xtop_arm64 ? 0 : 24) // the ninth argument
#define STREAM_IN_CONFIG 32 // of CUlaunchConfig

struct hit {
    __u64 entry, exit;
    __u64 function, stream;
    __u32 tid;
    __u16 cookie;
    __u16 failed;
};

const volatile __u32 process = 0; // its forked children share the maps
__s64 captures = 0;               // reading a launch's stream takes a system call, and only captures need it

// A thread is in one call at a time. Entries are overwritten, not deleted, and those of dead threads age out.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, struct hit);
} calls SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 8 << 20);
} hits SEC(".maps");

static __always_inline __u64 word_at(__u64 address) {
    __u64 word = 0;
    if (captures > 0) {
        bpf_probe_read_user(&word, sizeof(word), (const void *)address);
    }
    return word;
}

SEC("uprobe")
int enter(void *regs) {
    __u64 ids = bpf_get_current_pid_tgid();
    __u32 tid = ids;
    if (ids >> 32 != process) {
        return 0;
    }
    struct hit *call = bpf_map_lookup_elem(&calls, &tid);
    if (!call) {
        struct hit fresh = {.tid = tid};
        bpf_map_update_elem(&calls, &tid, &fresh, BPF_ANY);
        call = bpf_map_lookup_elem(&calls, &tid);
        if (!call) {
            return 0;
        }
    }
    call->cookie = bpf_get_attach_cookie(regs);
    call->function = 0;
    call->stream = ARGUMENT(regs, 0);
    switch ((__u8)call->cookie) {
    case SHAPE_KERNEL:
        call->function = ARGUMENT(regs, 0);
        call->stream = word_at(STACK_POINTER(regs) + STREAM_ON_STACK);
        break;
    case SHAPE_CONFIGURED:
        call->function = ARGUMENT(regs, 1);
        call->stream = word_at(ARGUMENT(regs, 0) + STREAM_IN_CONFIG);
        break;
    case SHAPE_GRAPH:
        call->stream = ARGUMENT(regs, 1);
        break;
    default:
        break;
    }
    call->entry = bpf_ktime_get_ns();
    return 0;
}

SEC("uretprobe")
int leave(void *regs) {
    __u64 ids = bpf_get_current_pid_tgid();
    __u32 tid = ids;
    struct hit *call = ids >> 32 == process ? bpf_map_lookup_elem(&calls, &tid) : 0;
    if (!call || !call->entry) {
        return 0;
    }
    call->exit = bpf_ktime_get_ns();
    call->failed = (__u32)RESULT(regs) != 0;
    if ((__u8)call->cookie == SHAPE_BEGIN_CAPTURE && !call->failed) {
        __sync_fetch_and_add(&captures, 1);
    } else if ((__u8)call->cookie == SHAPE_END_CAPTURE && captures > 0) {
        __sync_fetch_and_add(&captures, -1);
    }
    bpf_ringbuf_output(&hits, call, sizeof(*call), BPF_RB_NO_WAKEUP);
    call->entry = 0;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
