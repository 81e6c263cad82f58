// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The programs that keep a job's books during causal experiments. docs/causal.md has the method.
#include "calls.h"
#include "gpu.h"
#include "signals.h"

// Where a thread takes or gives up a lock without the kernel.
SEC("uprobe")
int checkpoint(void *ctx) {
    struct hit h;
    if (!find_books(&h)) {
        return 0;
    }
    enter_segment(&h, bpf_get_attach_cookie(ctx));
    if ((h.thread->sampled || !is_square(&h)) && open_books(&h)) {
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
        enter_segment(&h, AFTER_VISIT);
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
INLINE void cross(void *regs, int entering) {
    __u64 which = bpf_get_attach_cookie(regs) % FUNCTIONS;
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    if (!t) {
        return;
    }
    t->calls[which] += entering;
    __u64 call = CALL_ID(regs);
    if (call < t->outermost[which]) {
        return;
    }
    t->outermost[which] = entering ? call : 0;
    // A baseline has its experiment's region, so the function costs the same in both.
    __u32 index = read_switch(EPOCH) % WINDOWS;
    const struct plan *plan = bpf_map_lookup_elem(&plans, &index);
    struct hit h;
    if (plan && plan->region == IN_FUNCTION && plan->which == which && begin(&h)) {
        settle(&h);
        resume(&h);
    }
}

SEC("uprobe")
int enter_function(void *regs) {
    cross(regs, 1);
    return 0;
}

SEC("uretprobe")
int leave_function(void *regs) {
    cross(regs, 0);
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_enter")
int enter_system(struct call_context *ctx) {
    struct call *call = call_of(ctx->number);
    __u32 traits = call ? call->traits : 0;
    if (traits & (MASKS | BLOCKS | EXECUTES)) {
        guard_signals(ctx, traits);
    }
    if (traits & TICKS && ctx->arguments[0] == TICK_MARK) {
        tick(ctx->arguments[1]);
    } else if (call && traits && !(traits & UNTIMED)) {
        before_call(ctx, call);
    }
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_exit")
int leave_system(struct call_context *ctx) {
    const struct call *call = call_of(ctx->number);
    if (call && call->traits && !(call->traits & UNTIMED)) {
        after_call(call->traits, ctx->arguments[0]);
    }
    return 0;
}

SEC("tracepoint/raw_syscalls/sys_enter")
int set_handler(struct call_context *ctx) {
    if (handles_ticks(ctx)) {
        object_for_process(bpf_get_current_pid_tgid() >> 32);
    }
    return 0;
}

// A stub is a function that only makes a system call. Its cookie is its place in the map of calls.
SEC("uprobe")
int enter_stub(void *regs) {
    const struct call_context ctx = {.arguments = {ARGUMENT(regs, 0), ARGUMENT(regs, 1)}};
    struct call *call = call_of(bpf_get_attach_cookie(regs));
    if (call) {
        before_call(&ctx, call);
    }
    return 0;
}

SEC("uretprobe")
int leave_stub(void *regs) {
    const struct call *call = call_of(bpf_get_attach_cookie(regs));
    __s64 result = RESULT(regs);
    if (call) {
        after_call(call->traits, call->traits & GIVES_ERRNO ? -(__s64)(__u32)result : result);
    }
    return 0;
}

SEC("uretprobe")
int visit_stub(void *regs) {
    if ((__s64)RESULT(regs) >= 0) {
        visit(regs);
    }
    return 0;
}

// xtop runs it in its own process, where off Linux it must make no system call.
SEC("tracepoint/raw_syscalls/sys_enter")
int observe(struct call_context *ctx) {
    sample_stopped(ctx->arguments[0], ctx->arguments[1], ctx->arguments[2] != 0);
    return 0;
}

SEC("uprobe")
int launch(void *regs) {
    struct hit h;
    if (!begin(&h)) {
        return 0;
    }
    __u64 shape = bpf_get_attach_cookie(regs);
    __u64 handle = shape == KERNEL_SECOND ? ARGUMENT(regs, 1) : ARGUMENT(regs, 0);
    const struct handle key = {handle, h.id >> 32, shape == GRAPH_FIRST};
    count_launch(&key);
    h.thread->launches = 1;
    h.thread->syncing = 0; // in case the end of a wait went unseen
    owe_queue(&h);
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

// The driver spins while it waits. That is no time of the caller's, and no pause may hide when it ends, also in a window
// that begins meanwhile.
SEC("uprobe")
int enter_sync(__attribute__((unused)) void *ctx) {
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    struct hit h;
    if (!t) {
        return 0;
    }
    t->syncing = 1;
    if (begin(&h)) {
        stop_earning(&h);
        owe_queue(&h);
        h.thread->sync_began = h.plan->start + h.now;
        h.thread->sync_settled = h.thread->settled;
        end(&h);
    }
    return 0;
}

SEC("uretprobe")
int leave_sync(void *ctx) {
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    struct hit h;
    if (!t || !t->syncing) {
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
        pay(&h, SPIN);
        resume(&h);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
