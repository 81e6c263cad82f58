// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Samples allocations by their bytes, and reports when a sampled one is freed. The Go files have the same layouts.

//go:build ignore

#include "../../engine/include/registers.h"
#include "../internal/hooked/sample.h"

// The bytes of a hook's cookie. An argument is numbered from 1, and 0 is none.
#define HEAP(cookie) ((cookie) & 1)
#define SIZE_ARGUMENT(cookie) (((cookie) >> 8) & 0xff)
#define COUNT_ARGUMENT(cookie) (((cookie) >> 16) & 0xff)
#define RETURNS_STATUS(cookie) (((cookie) >> 24) & 0xff) // and stores the block where its first argument points

#define HEAPS 2
#define MAX_SIZE (1ULL << 47)
#define CALLS_A_BATCH 64
#define TOKENS_A_DOUBLING 64
#define GOLDEN 0x9e3779b97f4a7c15ULL

struct control {
    __u64 step;   // the bytes that a sample stands for; a block of that size is always sampled
    __s64 tokens; // the samples until step doubles
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, HEAPS);
    __type(key, __u32);
    __type(value, struct control);
} controls SEC(".maps");

// A call that has been picked. One allocator may call another, as new calls malloc: the inner call takes the place of
// the outer, so that the block counts once and nothing is left over from a call that throws.
struct picked {
    __u64 call;
    __u64 size;
    __u64 weight;
    __u64 result_at;
};

struct thread {
    __u64 calls;
    struct picked picked[HEAPS];
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __type(key, __u64);
    __type(value, struct thread);
} threads SEC(".maps");

struct place {
    __u64 address;
    __u32 pid;
    __u32 heap;
};

// The sampled blocks that are live, with the times of their samples.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1 << 17);
    __type(key, struct place);
    __type(value, __u64);
} blocks SEC(".maps");

struct freed {
    struct place place;
    __u64 born;
    __u64 time;
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} frees SEC(".maps");

struct {
    __u64 allocations; // in whole batches
    __u64 samples;
    __u64 sampling; // nanoseconds
} work;

#define LONGEST_SAMPLE 500000 // more is time without a core

static __always_inline __u64 argument(const __u64 *regs, __u64 number) {
    __u64 first = ARGUMENT(regs, 0);
    __u64 second = ARGUMENT(regs, 1);
    __u64 third = ARGUMENT(regs, 2);
    __u64 fourth = ARGUMENT(regs, 3);
    asm volatile("" : "+r"(first), "+r"(second), "+r"(third), "+r"(fourth)); // the context takes no computed offset
    return number == 1 ? first : number == 2 ? second : number == 3 ? third : number == 4 ? fourth : 1;
}

static __noinline struct thread *add_thread(__u64 id) {
    struct thread first = {.calls = bpf_get_prandom_u32()};
    bpf_map_update_elem(&threads, &id, &first, BPF_ANY);
    return bpf_map_lookup_elem(&threads, &id);
}

static __always_inline struct picked *picked_of(struct thread *t, __u32 heap) { return heap ? &t->picked[1] : &t->picked[0]; }

SEC("uprobe")
int enter(const __u64 *regs) {
    __u64 id = bpf_get_current_pid_tgid();
    __u64 cookie = bpf_get_attach_cookie((void *)regs);
    __u32 heap = HEAP(cookie);
    struct control *control = bpf_map_lookup_elem(&controls, &heap);
    struct thread *t = bpf_map_lookup_elem(&threads, &id);
    if (!t) {
        t = add_thread(id);
    }
    if (!t || !control) {
        return 0;
    }
    __u64 calls = ++t->calls;
    if (calls % CALLS_A_BATCH == 0) {
        __sync_fetch_and_add(&work.allocations, CALLS_A_BATCH);
    }
    __u64 size = argument(regs, SIZE_ARGUMENT(cookie)) * argument(regs, COUNT_ARGUMENT(cookie));
    __u64 step = control->step;
    struct picked *picked = picked_of(t, heap);
    // Multiples of the golden ratio pick evenly from any rhythm of calls. The step is a power of two.
    __u64 chance = calls * GOLDEN;
    chance = step >> 32 ? (chance >> 32) * (step >> 32) : ((chance >> 32) * step) >> 32;
    if (chance >= size || size >= MAX_SIZE) {
        picked->call = 0;
        return 0;
    }
    *picked = (struct picked){.call = CALL_ID(regs), .size = size, .weight = size > step ? size : step, .result_at = ARGUMENT(regs, 0)};
    return 0;
}

static __noinline void send_freed(struct place *place, __u64 born) {
    struct freed freed = {*place, born, bpf_ktime_get_ns()};
    if (bpf_map_delete_elem(&blocks, place) == 0) {
        bpf_ringbuf_output(&frees, &freed, sizeof freed, 0);
    }
}

static __always_inline void forget(struct place *place) {
    __u64 *born = bpf_map_lookup_elem(&blocks, place);
    if (born) {
        send_freed(place, *born);
    }
}

// spend makes samples rarer once they come faster than xtop gives tokens. The chance of a call depends only on the past,
// so the weights add up to the bytes.
static __always_inline void spend(__u32 heap) {
    struct control *control = bpf_map_lookup_elem(&controls, &heap);
    if (control && __sync_fetch_and_add(&control->tokens, -1) <= 1 && control->step < MAX_SIZE) {
        control->tokens = TOKENS_A_DOUBLING;
        control->step *= 2;
    }
}

static __noinline void send_block(void *ctx, struct picked *picked, __u64 cookie, __u64 address) {
    struct sample *sample = sample_begin();
    if (!sample) {
        return;
    }
    struct place place = {address, sample->head.thread >> 32, HEAP(cookie)};
    spend(place.heap);
    forget(&place); // a block that was freed unseen, as by exec
    sample->head.note[0] = cookie >> 32 | (__u64)place.pid << 32;
    sample->head.note[1] = picked->size == picked->weight ? picked->size : -picked->weight;
    sample->head.note[2] = sample->head.time;
    sample->head.note[3] = bpf_map_update_elem(&blocks, &place, &sample->head.time, BPF_ANY) ? 0 : address;
    if (sample_send(ctx, sample)) {
        bpf_map_delete_elem(&blocks, &place);
    }
    __u64 took = bpf_ktime_get_ns() - sample->head.time;
    __sync_fetch_and_add(&work.samples, 1);
    __sync_fetch_and_add(&work.sampling, took < LONGEST_SAMPLE ? took : LONGEST_SAMPLE);
}

SEC("uretprobe")
int leave(const __u64 *regs) {
    __u64 id = bpf_get_current_pid_tgid();
    __u64 cookie = bpf_get_attach_cookie((void *)regs);
    struct thread *t = bpf_map_lookup_elem(&threads, &id);
    struct picked *picked = t ? picked_of(t, HEAP(cookie)) : 0;
    if (!picked || picked->call != CALL_ID(regs)) {
        return 0;
    }
    picked->call = 0;
    __u64 address = RESULT(regs);
    if (RETURNS_STATUS(cookie) && ((__u32)address || bpf_probe_read_user(&address, sizeof address, (void *)picked->result_at))) {
        return 0;
    }
    if (address) {
        send_block((void *)regs, picked, cookie, address);
    }
    return 0;
}

SEC("uprobe")
int release(const __u64 *regs) {
    struct place place = {ARGUMENT(regs, 0), bpf_get_current_pid_tgid() >> 32, HEAP(bpf_get_attach_cookie((void *)regs))};
    if (place.address) {
        forget(&place);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
