// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Times the job's system calls.

//go:build ignore

#define OWN_FIELDS __u32 files, fdt, max_fds, fd;
#include "../internal/latency/latency.h"
#include "traits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct call {
    __u64 began; // 0 between calls
    __u64 path;
    struct key key;
    __u32 window;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct call);
} calls SEC(".maps");

// The verifier knows the type of these, so they are read without a helper.
static __always_inline const void *user_registers(struct task_struct *task) { return (const void *)bpf_task_pt_regs(task); }

static __always_inline int runs_32_bits(const void *regs) {
    enum { CODE_SEGMENT = 0x23, STATE_BIT = 0x10 };
    __u64 mode = REGISTER(regs, 17, 33); // cs, or pstate
    return xtop_arm64 ? (mode & STATE_BIT) != 0 : mode == CODE_SEGMENT;
}

static __always_inline __u64 name_descriptor(__u32 fd) {
    __u64 table = kernel_u64(kernel_u64(bpf_get_current_task() + fields.files) + fields.fdt);
    return fd < kernel_u32(table + fields.max_fds) ? name_file(kernel_u64(kernel_u64(table + fields.fd) + (8ULL * fd))) : 0;
}

// outlasted counts a call that began in a window and ended at some time after it.
static __always_inline void outlasted(struct call *call) {
    struct key key = call->key;
    key.bucket = UNTIMED;
    count(&key, 0, 0);
    call->began = 0;
}

static __always_inline void begin_call(__u32 pid, __u64 number) {
    struct task_struct *task = bpf_get_current_task_btf();
    const void *regs = user_registers(task);
    __u16 op = op_of(number, runs_32_bits(regs));
    __u16 is = traits_of(op);
    struct call *call = bpf_task_storage_get(&calls, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!call) {
        __sync_fetch_and_add(&control.dropped, 1);
        return;
    }
    if (call->began) {
        outlasted(call);
    }
    if (is & NEVER_RETURNS || (control.held && !(is & EXECUTES))) {
        return;
    }
    __u64 first = SYSCALL_ARGUMENT(regs, 0);
    __u64 second = SYSCALL_ARGUMENT(regs, 1);
    __u64 fifth = SYSCALL_ARGUMENT(regs, 4);
    call->key = (struct key){.pid = pid, .op = op, .request = request_of(is, second), .whole = in_no_window()};
    if (is & FD_FIRST || (is & MAPS_FILE && !(SYSCALL_ARGUMENT(regs, 3) & MAP_ANONYMOUS))) {
        call->key.object = name_descriptor(is & FD_FIRST ? first : fifth);
    }
    call->path = 0;
    if (is & (PATH_FIRST | PATH_SECOND)) {
        call->path = is & PATH_FIRST ? first : second;
    }
    call->window = control.window;
    call->began = begin_time();
}

SEC("raw_tracepoint/sys_enter")
int on_enter(struct bpf_raw_tracepoint_args *ctx) {
    __u32 pid = followed_process();
    if (!pid) {
        return 0;
    }
    __u64 cost = cost_begin();
    begin_call(pid, ctx->args[1]);
    return cost_end(cost);
}

struct text {
    __u32 kind;
    __u32 tid;
    char text[NAME_SIZE];
};

static __always_inline void send_path(__u64 path) {
    struct text *text = bpf_ringbuf_reserve(&ring, sizeof *text, 0);
    if (text) {
        text->kind = KIND_TEXT;
        text->tid = current_thread_id();
        bpf_probe_read_user_str(text->text, sizeof text->text, (void *)path);
        bpf_ringbuf_submit(text, BPF_RB_NO_WAKEUP);
    }
}

SEC("raw_tracepoint/sys_exit")
int on_exit(struct bpf_raw_tracepoint_args *ctx) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct call *call = bpf_task_storage_get(&calls, task, 0, 0);
    if (!call || !call->began) {
        return 0;
    }
    if (call->window != control.window) {
        outlasted(call);
        return 0;
    }
    __u64 cost = cost_begin();
    __u64 now = bpf_ktime_get_ns();
    __u64 result = ctx->args[1];
    struct note note = {.key = call->key};
    __u16 is = traits_of(note.key.op);
    note.key.error = error_of(is, result);
    __u64 path = call->path;
    if (is & EXECUTES && !note.key.error) {
        path = 0; // it was in the program that has gone
        if (control.held) {
            control.held = 0;
        }
    }
    if (is & CONNECTS || (is & RETURNS_FD && !note.key.error)) {
        note.key.object = name_descriptor(is & CONNECTS ? SYSCALL_ARGUMENT(user_registers(task), 0) : result);
    }
    int slow = finish(&note, call->began, now, is & RETURNS_BYTES && !note.key.error ? result : 0);
    call->began = 0;
    cost_end(cost);
    if (slow) {
        if (path && !note.key.object) {
            send_path(path);
        }
        send_note(ctx, &note);
    }
    return 0;
}
