// SPDX-License-Identifier: MIT OR GPL-2.0
// Programs for the tests of hooks. A hook's cookie is the index of its tally.

#ifdef __TARGET_ARCH_x86
#define __x86_64__ 1 // for the C library's headers, which usdt.bpf.h includes
#endif
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#include <asm/ptrace.h>
#include <asm/unistd.h>
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
#include <bpf/usdt.bpf.h>

#include "../../engine/include/registers.h"

struct tally {
    __u64 hits, sum, wrong;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 16);
    __type(key, __u32);
    __type(value, struct tally);
} tallies SEC(".maps");

struct call {
    __u64 process, cookie, id;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, struct call);
    __type(value, __u64);
} calls SEC(".maps");

static __always_inline int tally(__u32 index, __u64 value, bool wrong) {
    struct tally *t = bpf_map_lookup_elem(&tallies, &index);
    if (t) {
        t->hits++;
        t->sum += value;
        t->wrong += wrong;
    }
    return 0;
}

SEC("uprobe") int count(struct pt_regs *ctx) { return tally(bpf_get_attach_cookie(ctx), PT_REGS_PARM1(ctx), false); }

SEC("uprobe") int count_result(struct pt_regs *ctx) { return tally(bpf_get_attach_cookie(ctx), PT_REGS_RC(ctx), false); }

SEC("uprobe") int time_call(struct pt_regs *ctx) { return tally(bpf_get_attach_cookie(ctx), bpf_ktime_get_ns(), false); }

// The function is given its caller's process and thread.
SEC("uprobe") int check_id(struct pt_regs *ctx) {
    return tally(bpf_get_attach_cookie(ctx), 0, PT_REGS_PARM1(ctx) != bpf_get_current_pid_tgid());
}

static __always_inline struct call call_of(struct pt_regs *ctx) {
    return (struct call){bpf_get_current_pid_tgid() >> 32, bpf_get_attach_cookie(ctx), CALL_ID(ctx)};
}

const volatile bool golang;

// These two go on a function that returns its argument. Entries are tallied at the cookie, and returns just after it.
SEC("uprobe") int enter(struct pt_regs *ctx) {
    struct call call = call_of(ctx);
    __u64 argument = golang ? GO_ARGUMENT(ctx, 0) : PT_REGS_PARM1(ctx);
    bpf_map_update_elem(&calls, &call, &argument, BPF_ANY);
    return tally(call.cookie, argument, false);
}

SEC("uretprobe") int leave(struct pt_regs *ctx) {
    struct call call = call_of(ctx);
    __u64 *argument = bpf_map_lookup_elem(&calls, &call);
    bool wrong = !argument || *argument != PT_REGS_RC(ctx);
    bpf_map_delete_elem(&calls, &call);
    return tally(call.cookie + 1, PT_REGS_RC(ctx), wrong);
}

SEC("usdt") int BPF_USDT(marker, int small, long large) { return tally(bpf_usdt_cookie(ctx), large, small != -7); }

struct event {
    __u64 common;
    long number;
    __u64 values[6];
};

SEC("tracepoint/raw_syscalls/sys_enter") int system_call(struct event *e) {
    return tally(bpf_get_attach_cookie(e), e->values[0], false);
}

// The cookie says which.
SEC("uprobe") int give_argument(struct pt_regs *ctx) {
    __u64 argument;
    long error = bpf_get_func_arg(ctx, bpf_get_attach_cookie(ctx), &argument);
    return (int)bpf_override_return(ctx, error ? error : argument);
}

SEC("uprobe") int skip_thirds(struct pt_regs *ctx) {
    __u64 argument;
    bpf_get_func_arg(ctx, 0, &argument);
    return argument % 3 ? 0 : (int)bpf_override_return(ctx, argument);
}

SEC("uprobe") long square(struct pt_regs *ctx) {
    __u64 argument;
    bpf_get_func_arg(ctx, 0, &argument);
    return (long)(argument * argument);
}

// It takes a negative result, which both helpers must agree on.
SEC("uretprobe") int take_a_third(struct pt_regs *ctx) {
    __u64 result;
    bpf_get_func_ret(ctx, &result);
    return (int)result == bpf_get_retval() ? bpf_set_retval(-(int)(-result / 3)) : 0;
}

// The cookie is the error.
SEC("tracepoint/raw_syscalls/sys_enter") int fail(struct event *e) {
    return (int)bpf_override_return(e, -bpf_get_attach_cookie(e));
}

SEC("tracepoint/raw_syscalls/sys_enter") int fail_exits(struct event *e) {
    return e->number == __NR_exit_group ? (int)bpf_override_return(e, -EIO) : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
