// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Adds up timed operations in the kernel, and sends the stacks of the slowest. records.go has the same layouts.
// A program that reads kernel fields of its own lists them in OWN_FIELDS before it includes this.
#ifndef XTOP_LATENCY_H
#define XTOP_LATENCY_H

#include "../../../recorder/buckets.h"
#include "../capture/capture.h"

#define SECOND 1000000000ULL
#define MISSING 0xffffffffU

enum { KIND_NAME = KIND_OWN, KIND_TEXT, KIND_OUTCOME };

struct {
    __u64 open_until; // what begins later is not followed
    __u64 stack_gap;  // between stacks, on average
    __u64 spent;      // by these programs, in nanoseconds, stacks aside
    __u64 dropped;
    __u64 stacks_due;
    __u32 closed;  // open_until has passed
    __u32 window;  // changes whenever ends may have gone unseen
    __u32 table;   // the one being filled
    __u32 filled;  // its cells, roughly
    __u32 names;   // changes when every name must be sent again
    __u32 held;    // the command that xtop started has not begun
} control SEC(".data.control") = {};

// The cost of reaching a program, which its own clock readings cannot see.
#define ENTRY_COST 60
#define MAX_COST 10000 // more is an interrupt or a stolen CPU
#define COST_SAMPLE 32

// cost_begin starts timing one run in COST_SAMPLE.
static __always_inline __u64 cost_begin(void) { return bpf_get_prandom_u32() % COST_SAMPLE ? 0 : bpf_ktime_get_ns(); }

static __always_inline int cost_end(__u64 began) {
    if (began) {
        __u64 cost = bpf_ktime_get_ns() - began;
        __sync_fetch_and_add(&control.spent, ((cost < MAX_COST ? cost : MAX_COST) + ENTRY_COST) * COST_SAMPLE);
    }
    return 0;
}

// followed_process returns the pid of the running thread, or 0 if it is not the job's or the window has closed.
static __always_inline __u32 followed_process(void) {
    if (control.closed) {
        return 0;
    }
    __u32 pid = current_process_id();
    return bpf_map_lookup_elem(&members, &pid) ? pid : 0;
}

static __always_inline int in_no_window(void) { return control.open_until == ~0ULL >> 1; }

// begin_time returns the time, or 0 once the window has closed.
static __always_inline __u64 begin_time(void) {
    __u64 now = bpf_ktime_get_ns();
    if (now < control.open_until) {
        return now;
    }
    control.closed = 1;
    return 0;
}

#include "cells.h"

// How many stacks may be taken ahead of the average rate. Each rank leaves room for those above it.
enum rank { FOR_GRAPH = 8, FOR_OBJECT = 32, FOR_OPERATION = 128, FOR_STALL = 160 };

// A graph leaves room for the slow cases.
static __always_inline int ring_is_crowded(__u64 rank) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE) / (rank == FOR_GRAPH ? 4 : 2);
}

static __always_inline int stack_allowed(__u64 now, __u64 rank) {
    __u64 due = control.stacks_due > now ? control.stacks_due : now;
    if (due - now >= rank * control.stack_gap || ring_is_crowded(rank)) {
        return 0;
    }
    control.stacks_due = due + control.stack_gap;
    return 1;
}

__u32 graph_step = 1;
__u32 graph_excess = 0; // the picks that could not be afforded

#define PICKS_A_DOUBLING 4 // with fewer, the last pick of a burst stands for half of it

// graph_weight picks cases at random for a flame graph, as many as can be afforded, and returns how many the pick stands
// for, or 0. The odds change only between picks, so the weights add up to the count.
static __always_inline __u32 graph_weight(__u64 now) {
    __u32 step = graph_step;
    if (step > 1 && control.stacks_due < now && !ring_is_crowded(FOR_GRAPH)) {
        graph_step = step /= 2;
    }
    if (bpf_get_prandom_u32() & (step - 1)) {
        return 0;
    }
    if (!stack_allowed(now, FOR_GRAPH)) {
        control.stacks_due += control.stack_gap;
        if ((++graph_excess % PICKS_A_DOUBLING == 0 || ring_is_crowded(FOR_GRAPH)) && step < 1 << 20) {
            graph_step = step * 2;
        }
    }
    return step;
}

struct record {
    __u64 duration;
    __u64 time;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 2048);
    __type(key, struct key);
    __type(value, struct record);
} slowest SEC(".maps");

#define RECORD_STANDS 5 // seconds, after which it halves with each one
#define STALL 1000000   // beside this, a stack costs nothing

// standing returns what is left of the longest duration whose stack was taken.
static __always_inline __u64 standing(const struct key *key, __u64 now) {
    struct record *record = bpf_map_lookup_elem(&slowest, key);
    __u64 age = record && now > record->time ? (now - record->time) / SECOND : 0;
    return !record || age > 60 ? 0 : record->duration >> (age > RECORD_STANDS ? age - RECORD_STANDS : 0);
}

// deserves_stack reports whether a case is among the slowest of its operation or of its object, and a stack can be afforded.
__noinline int deserves_stack(__u64 object, __u64 request, __u64 op, __u64 duration, __u64 now) {
    struct key whole = {.op = op, .request = request};
    struct key part = {.op = op, .request = request, .object = object};
    __u64 of_whole = standing(&whole, now);
    __u64 of_part = standing(&part, now);
    struct record record = {.duration = duration + 1, .time = now};
    __u64 near = record.duration + (duration / 2);
    if (near <= of_part) {
        return 0;
    }
    __u64 rank = record.duration > of_whole ? FOR_OPERATION : FOR_OBJECT;
    if (!stack_allowed(now, duration >= STALL && near > of_whole ? FOR_STALL : rank)) {
        return 0;
    }
    if (record.duration > of_whole) {
        bpf_map_update_elem(&slowest, &whole, &record, BPF_ANY);
    }
    if (record.duration > of_part) {
        bpf_map_update_elem(&slowest, &part, &record, BPF_ANY);
    }
    return 1;
}

// What a sample's note holds.
struct note {
    struct key key;
    __u64 duration;
    __u64 origin;  // if not 0, the stack begins something whose outcome comes later
    __u64 address; // or another number that the probe puts into words
    __u32 weight;  // the cases that the stack stands for in a flame graph, or 0
    __u32 is_fast; // it was taken for that graph only
};

static __always_inline int send_note(void *ctx, const struct note *note) {
    struct sample *sample = capture_begin();
    if (!sample) {
        return 0;
    }
    *(struct note *)sample->note = *note;
    return capture_send(ctx, sample);
}

// finish counts a case that the running thread has ended, and returns whether to send its stack.
static __always_inline int finish(struct note *note, __u64 began, __u64 now, __u64 bytes) {
    note->duration = now - began;
    note->key.bucket = bucket_of(note->duration);
    return count(&note->key, note->duration, bytes) &&
           deserves_stack(note->key.object, note->key.request, note->key.op, note->duration, now);
}

// send_origin sends the stack that begins what will end in an interrupt, if that can be afforded, and returns its id or 0.
static __always_inline __u64 send_origin(void *ctx, __u64 now) {
    struct note note = {.origin = (now << 10) | (bpf_get_smp_processor_id() & 1023)};
    return stack_allowed(now, FOR_OBJECT) && send_note(ctx, &note) ? note.origin : 0;
}

struct outcome {
    __u32 kind;
    __u32 unused;
    __u64 time;
    struct note note;
};

static __always_inline void send_outcome(const struct note *note, __u64 now) {
    struct outcome outcome = {.kind = KIND_OUTCOME, .time = now, .note = *note};
    bpf_ringbuf_output(&ring, &outcome, sizeof outcome, ring_flags());
}

#include "names.h"

#endif
