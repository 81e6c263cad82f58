// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Adds up what hooks see, by their cookies. It runs both on the engine and in the kernel.
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/usdt.bpf.h>

#include "../../engine/include/registers.h"

struct seen {
    __u64 entries, returns, results, ids, thread, first, last;
    char name[16];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 16);
    __type(key, __u32);
    __type(value, struct seen);
} totals SEC(".maps");

static __always_inline struct seen *seen_by(__u32 cookie) { return bpf_map_lookup_elem(&totals, &cookie); }

SEC("uprobe")
int enter(struct pt_regs *ctx) {
    struct seen *seen = seen_by(bpf_get_attach_cookie(ctx));
    if (seen) {
        __sync_fetch_and_add(&seen->entries, 1);
        __sync_fetch_and_add(&seen->ids, CALL_ID(ctx));
        seen->thread = bpf_get_current_pid_tgid();
        seen->first = seen->first ?: bpf_ktime_get_ns();
        bpf_get_current_comm(seen->name, sizeof seen->name);
    }
    return 0;
}

SEC("uretprobe")
int leave(struct pt_regs *ctx) {
    struct seen *seen = seen_by(bpf_get_attach_cookie(ctx));
    if (seen) {
        // Only a return that follows its entry counts.
        __sync_fetch_and_add(&seen->returns, seen->entries > seen->returns);
        __sync_fetch_and_add(&seen->results, PT_REGS_RC(ctx));
        __sync_fetch_and_add(&seen->ids, -CALL_ID(ctx));
        seen->last = bpf_ktime_get_ns();
    }
    return 0;
}

SEC("uprobe")
int peek(struct pt_regs *ctx) {
    char byte;
    return (int)bpf_probe_read_user(&byte, 1, (void *)PT_REGS_SP(ctx));
}

SEC("usdt")
int sale(struct pt_regs *ctx) {
    long item = 0, price = 0;
    struct seen *seen = seen_by(bpf_usdt_cookie(ctx));
    if (seen && !bpf_usdt_arg(ctx, 0, &item) && !bpf_usdt_arg(ctx, 1, &price)) {
        seen->entries++;
        seen->results += item + price;
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
