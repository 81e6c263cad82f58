// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Writes a record for each hit. pairs.go reads them.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../../engine/include/registers.h"

#define PYTHON_MARK 0x6c6c616379706f78 // pycalls.Mark

// nvtxEventAttributes_t ends in the type of its message, and the message.
#define MESSAGE_OFFSET 32
#define MESSAGE_ASCII 1

struct hit {
    __u64 time;
    __u64 thread; // as bpf_get_current_pid_tgid has it
    __u64 point;  // the hook's cookie, or a Python event
    __u64 call;   // the same at a call's entry and its return
};

struct named_hit {
    struct hit hit;
    char name[96];
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} hits SEC(".maps");

static __always_inline struct hit hit_at(__u64 point, __u64 call) {
    return (struct hit){bpf_ktime_get_ns(), bpf_get_current_pid_tgid(), point, call};
}

SEC("uprobe")
int native(void *regs) {
    struct hit hit = hit_at(bpf_get_attach_cookie(regs), CALL_ID(regs));
    bpf_ringbuf_output(&hits, &hit, sizeof hit, BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("tracepoint/syscalls/sys_enter_gettid")
int python(__u64 *context) {
    if (context[2] == PYTHON_MARK) {
        struct hit hit = hit_at(context[3], 0);
        bpf_ringbuf_output(&hits, &hit, sizeof hit, BPF_RB_NO_WAKEUP);
    }
    return 0;
}

static __always_inline int push(void *regs, __u64 text) {
    struct named_hit named = {};
    bpf_probe_read_user_str(named.name, sizeof named.name, (const void *)text);
    named.hit = hit_at(bpf_get_attach_cookie(regs), 0);
    bpf_ringbuf_output(&hits, &named, sizeof named, BPF_RB_NO_WAKEUP);
    return 0;
}

static __always_inline int push_attributes(void *regs, __u64 attributes) {
    struct {
        __u32 type;
        __u32 padding;
        __u64 text;
    } message = {};
    bpf_probe_read_user(&message, sizeof message, (const void *)(attributes + MESSAGE_OFFSET));
    return push(regs, message.type == MESSAGE_ASCII ? message.text : 0);
}

SEC("uprobe")
int push_text(void *regs) { return push(regs, ARGUMENT(regs, 0)); }

SEC("uprobe")
int push_event(void *regs) { return push_attributes(regs, ARGUMENT(regs, 0)); }

SEC("uprobe")
int push_in_domain(void *regs) { return push_attributes(regs, ARGUMENT(regs, 1)); }

char LICENSE[] SEC("license") = "Dual MIT/GPL";
