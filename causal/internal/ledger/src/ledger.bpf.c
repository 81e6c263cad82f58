// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The programs that keep a job's books during causal experiments. docs/causal.md has the method.
#include "calls.h"
#include "gpu.h"

// Where a thread takes or gives up a lock without the kernel.
SEC("uprobe")
int checkpoint(__attribute__((unused)) void *ctx) {
    struct hit h;
    if (begin(&h)) {
        settle(&h);
        resume(&h);
    }
    return 0;
}

INLINE void visit(void *ctx) {
    struct hit h;
    if (begin(&h)) {
        settle(&h);
        count_visit(&h, bpf_get_attach_cookie(ctx), progress_time(&h));
        resume(&h);
    }
}

SEC("uprobe")
int visit_code(void *ctx) {
    visit(ctx);
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_exit")
int visit_call(struct call_context *ctx) {
    if (ctx->arguments[0] >= 0) {
        visit(ctx);
    }
    return 0;
}

// The cookie has the event above the role.
SEC("tracepoint/raw_syscalls/sys_enter")
int visit_python(struct call_context *ctx) {
    if (ctx->arguments[0] == PYTHON_MARK && (__u64)ctx->arguments[1] == bpf_get_attach_cookie(ctx) >> 8) {
        visit(ctx);
    }
    return 0;
}

// A call's id is its stack pointer. One that is no deeper than the outermost means that this has been left, by a return
// or an exception.
INLINE void cross(struct pt_regs *regs, int entering) {
    __u64 which = bpf_get_attach_cookie(regs) % FUNCTIONS;
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    if (!t) {
        return;
    }
    t->calls[which] += entering;
    if (regs->orig_rax < t->outermost[which]) {
        return;
    }
    t->outermost[which] = entering ? regs->orig_rax : 0;
    // Every hooked function costs the same in a baseline as in its own experiment.
    struct hit h;
    if (!begin(&h)) {
        return;
    }
    if (h.plan->region == IN_FUNCTION && h.plan->which == which) {
        settle(&h);
        resume(&h);
    } else {
        end(&h);
    }
}

SEC("uprobe")
int enter_function(struct pt_regs *regs) {
    cross(regs, 1);
    return 0;
}

SEC("uretprobe")
int leave_function(struct pt_regs *regs) {
    cross(regs, 0);
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_enter")
int enter_system(struct call_context *ctx) {
    struct call *call = call_of(ctx);
    struct hit h;
    if (!call || !call->traits || !begin(&h)) {
        return 0;
    }
    __u32 traits = call->traits;
    if (traits & TICKS && ctx->arguments[0] == TICK_MARK) {
        tick(&h, ctx->arguments[1]);
        return 0;
    }
    if (h.plan->survey) {
        __sync_fetch_and_add(&call->count, 1);
    }
    if (traits & MASKS && has_mask(ctx, traits)) {
        h.thread->masks = 1;
    }
    if (!(traits & TICKS)) {
        enter_call(&h, ctx, traits);
    }
    end(&h);
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_exit")
int leave_system(struct call_context *ctx) {
    const struct call *call = call_of(ctx);
    struct hit h;
    if (!call || !call->traits || call->traits & TICKS) {
        return 0;
    }
    __s64 result = ctx->arguments[0];
    if (!begin(&h)) {
        struct thread *t = find_thread(bpf_get_current_pid_tgid());
        if (t) {
            t->call_began = 0;
        }
        return 0;
    }
    if (call->traits & OPENS && result >= 0) {
        const __u64 key = file_key(h.id, result);
        const __u8 yes = 1;
        bpf_map_update_elem(&files, &key, &yes, BPF_ANY);
    }
    if (!h.thread->call_began) { // it began before the window
        h.thread->call_traits = call->traits & FUTEX ? FUTEX | AWAITS : call->traits;
        h.thread->call_began = h.plan->start;
    }
    leave_call(&h, result);
    return 0;
}

SEC("uprobe")
int launch(struct pt_regs *regs) {
    struct hit h;
    if (!begin(&h)) {
        return 0;
    }
    __u64 shape = bpf_get_attach_cookie(regs);
    const struct handle key = {shape == KERNEL_SECOND ? regs->rsi : regs->rdi, h.id >> 32, shape == GRAPH_FIRST};
    count_launch(&key);
    h.thread->launches = 1;
    settle(&h);
    const struct work *w = bpf_map_lookup_elem(&works, &key);
    struct queue *q = find_queue(&h);
    if (w && q) {
        if (w->visits) {
            count_visit(&h, w->visits, progress_time(&h));
        }
        enqueue(&h, q, w);
    }
    resume(&h);
    return 0;
}

// The driver spins while it waits. That is no time of the caller's, and no pause may hide when it ends.
SEC("uprobe")
int enter_sync(__attribute__((unused)) void *ctx) {
    struct hit h;
    if (begin(&h)) {
        stop_earning(&h);
        h.thread->syncing = 1;
        h.thread->sync_began = h.plan->start + h.now;
        end(&h);
    }
    return 0;
}

SEC("uretprobe")
int leave_sync(void *ctx) {
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    struct hit h;
    if (!t) {
        return 0;
    }
    t->syncing = 0;
    if (begin(&h)) {
        struct queue *q = find_queue(&h);
        if (q) {
            __s64 began = most((__s64)(t->sync_began - h.plan->start), 0);
            await_queue(&h, q, began, bpf_get_attach_cookie(ctx));
        }
        displaced(&h);
        pay(&h, LONGEST_SPIN);
        resume(&h);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
