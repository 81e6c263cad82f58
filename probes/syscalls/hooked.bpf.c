// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Times system calls on xtop's engine, inside the target, for a user who may not load programs into the kernel.
// hooked_linux.go has the same layouts.

//go:build ignore

#include "../../recorder/buckets.h"
#include "../internal/hooked/sample.h"
#include "traits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
    __u64 dropped;
    __u32 share; // of the calls to time, out of 2^32 - 1
    __u32 table;
    __u32 filled;
    __s32 stacks; // that may still be taken
} control SEC(".data.control") = {};

#include "../internal/latency/cells.h"

struct event {
    __u64 common;
    __u64 number;
    __u64 values[6]; // the arguments, or the result
};

struct call {
    __u64 began; // 0 between calls
    struct key key;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __type(key, __u64);
    __type(value, struct call);
} calls SEC(".maps");

// An object is a descriptor and the number of times that it has changed its meaning, so xtop can tell whether what it
// finds in /proc is still the same file.
#define DESCRIPTORS 4096
#define IS_DESCRIPTOR (1ULL << 63)

__u32 generations[DESCRIPTORS] SEC(".data.generations") = {};

static __always_inline __u32 *generation_of(__u32 pid, __u32 fd) {
    __u64 place = (pid * 67) + fd;
    asm volatile("" : "+r"(place));
    return &generations[place % DESCRIPTORS];
}

static __always_inline __u64 object_of(__u32 pid, __u32 fd) { return IS_DESCRIPTOR | (__u64)*generation_of(pid, fd) << 32 | fd; }

static __always_inline void begin_call(__u64 thread, const struct event *event, __u16 op, __u16 is) {
    struct call *call = bpf_map_lookup_elem(&calls, &thread);
    if (!call) {
        struct call fresh = {};
        bpf_map_update_elem(&calls, &thread, &fresh, BPF_ANY);
        call = bpf_map_lookup_elem(&calls, &thread);
        if (!call) {
            __sync_fetch_and_add(&control.dropped, 1);
            return;
        }
    }
    if (call->began) { // a signal handler has interrupted it
        call->key.bucket = UNTIMED;
        count(&call->key, 0, 0);
    }
    __u64 first = event->values[0];
    __u64 second = event->values[1];
    asm volatile("" : "+r"(first), "+r"(second));
    call->key = (struct key){.pid = thread >> 32, .op = op, .request = request_of(is, second)};
    if (is & (FD_FIRST | CONNECTS) && !(is & FREES_FIRST)) {
        call->key.object = object_of(call->key.pid, first);
    }
    call->began = bpf_ktime_get_ns();
}

SEC("tracepoint/raw_syscalls/sys_enter")
int on_enter(const struct event *event) {
    __u16 op = op_of(event->number, 0);
    __u16 is = traits_of(op);
    __u64 thread = bpf_get_current_pid_tgid();
    if (is & FREES_FIRST) {
        ++*generation_of(thread >> 32, event->values[0]);
    }
    if (is & FREES_SECOND) {
        ++*generation_of(thread >> 32, event->values[1]);
    }
    if (!(is & (NEVER_RETURNS | NEVER_FAILS)) && bpf_get_prandom_u32() <= control.share) {
        begin_call(thread, event, op, is);
    }
    return 0;
}

struct record {
    __u64 duration;
    __u64 time;
};

#define RECORD_STANDS 5000000000ULL

struct record slowest[CALLS] = {};

static __noinline void send_slow(void *ctx, const struct key *key, __u64 duration, __u64 now) {
    struct record *record = &slowest[key->op % CALLS];
    if ((duration <= record->duration && now - record->time < RECORD_STANDS) || control.stacks <= 0) {
        return;
    }
    *record = (struct record){duration, now};
    control.stacks--;
    struct sample *sample = sample_begin();
    if (sample) {
        *(struct key *)sample->head.note = *key;
        sample->head.note[3] = duration;
        sample_send(ctx, sample);
    }
}

SEC("tracepoint/raw_syscalls/sys_exit")
int on_exit(struct event *event) {
    __u64 thread = bpf_get_current_pid_tgid();
    __u16 op = op_of(event->number, 0);
    __u16 is = traits_of(op);
    __u64 result = event->values[0];
    __u32 error = error_of(is, result);
    if (is & RETURNS_FD && !error) {
        ++*generation_of(thread >> 32, result);
    }
    struct call *call = bpf_map_lookup_elem(&calls, &thread);
    if (!call || !call->began || call->key.op != op) {
        return 0;
    }
    __u64 now = bpf_ktime_get_ns();
    __u64 duration = now - call->began;
    struct key key = call->key;
    call->began = 0;
    key.error = error;
    key.bucket = bucket_of(duration);
    if (is & RETURNS_FD && !error) {
        key.object = object_of(key.pid, result);
    }
    if (count(&key, duration, is & RETURNS_BYTES && !error ? result : 0)) {
        send_slow(event, &key, duration, now);
    }
    return 0;
}
