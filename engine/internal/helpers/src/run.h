// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What surrounds a program: the lease of a slot, tail calls, and bpf_loop.
#pragma once

#include "thread.h"

// The start of the arena. A slot stands for a CPU: one run at a time has it, so a plain += on its values loses nothing.
struct slots {
    _Alignas(128) u64 used; // no slot from this one on has ever been leased
    _Alignas(128) u64 turn;
    u64 missed;
    u64 starved; // the last search failed, so the next does not wait
    struct {
        _Alignas(128) u64 holder; // a pid_tgid, or without xtop the address of a thread's state
    } leases[];
};

#define SLOTS ((struct slots *)PARAMETER(slots))
#define SLOT_COUNT PARAMETER(slot_count)

INLINE int try_slot(u64 slot, u64 holder) {
    struct slots *slots = SLOTS;
    if (LOAD(slots->leases[slot].holder) || !swap_if(&slots->leases[slot].holder, 0, holder)) {
        return 0;
    }
    // Each failure means that the number has grown.
    for (u64 left = SLOT_COUNT; left; left--) {
        u64 used = LOAD(slots->used);
        if (used > slot || swap_if(&slots->used, used, slot + 1)) {
            break;
        }
    }
    THREAD->slot = slot;
    THREAD->preferred = slot + 1;
    return 1;
}

// Threads take turns over twice as many slots as there are CPUs, so those that run at once soon each have their own.
// The other slots are for threads that were preempted with a lease. When those are gone too, their holders get the CPU.
OUTLINE int find_slot(u64 holder) {
    if (THREAD->leased && THREAD->slot < SLOT_COUNT && LOAD(SLOTS->leases[THREAD->slot].holder) == holder) {
        return 1;
    }
    for (int tries = 0; tries < 4; tries++) {
        if (try_slot(fetch_add(&SLOTS->turn, 1) % PARAMETER(slot_spread), holder)) {
            STORE(SLOTS->starved, 0);
            return 1;
        }
    }
    for (int yields = PARAMETER(standalone) || LOAD(SLOTS->starved) ? 0 : 64;; yields--) {
        for (u64 slot = 0; slot < SLOT_COUNT; slot++) {
            if (try_slot(slot, holder)) {
                STORE(SLOTS->starved, 0);
                return 1;
            }
        }
        if (!yields) {
            break;
        }
        SYSCALL(sched_yield);
    }
    STORE(SLOTS->starved, 1);
    fetch_add(&SLOTS->missed, 1);
    return 0;
}

INLINE int lease(void) {
    u64 holder = PARAMETER(standalone) ? (u64)THREAD : get_current_pid_tgid();
    u64 slot = (u64)THREAD->preferred - 1;
    struct slots *slots = SLOTS;
    // The Thread may last have run over another arena.
    if (likely(slot < SLOT_COUNT && slot < LOAD(slots->used) && swap_if(&slots->leases[slot].holder, 0, holder))) {
        return 1;
    }
    return find_slot(holder);
}

u64 run(u64 context) {
    if (PARAMETER(keeps_context)) {
        THREAD->context = context;
    }
    if (PARAMETER(leases)) {
        if (!lease()) {
            THREAD->overrides = 0; // a program that has not run replaces nothing
            return 0;
        }
        THREAD->leased = 1;
    }
    u64 result = callback(context, 0);
    if (PARAMETER(leases)) {
        THREAD->leased = 0;
        fence();
        STORE(SLOTS->leases[THREAD->slot].holder, 0);
    }
    return result;
}

u64 get_smp_processor_id(void) { return THREAD->slot; }

#define MAX_TAIL_CALLS 33

// The callback runs the program with the given number, or the first for 0.
u64 run_chain(u64 context) {
    THREAD->tail_calls = 0;
    for (u64 program = 0;;) {
        THREAD->next_program = 0;
        u64 result = callback(context, program);
        program = THREAD->next_program;
        if (!program) {
            return result;
        }
    }
}

// On 0 the caller exits.
s64 tail_call(__attribute__((unused)) void *context, __attribute__((unused)) u64 map, u32 index) {
    if (index >= MAX_ENTRIES || THREAD->tail_calls >= MAX_TAIL_CALLS) {
        return -ENOENT;
    }
    u32 program = LOAD(*(u32 *)(MAP + index * STRIDE));
    if (!program) {
        return -ENOENT;
    }
    THREAD->tail_calls++;
    THREAD->next_program = program;
    return 0;
}

s64 loop(u32 rounds, __attribute__((unused)) u64 function, u64 shared, u64 flags) {
    if (flags) {
        return -EINVAL;
    }
    if (rounds > 1 << 23) {
        return -E2BIG;
    }
    for (u64 round = 0; round < rounds; round++) {
        if (callback(round, shared)) {
            return (s64)round + 1;
        }
    }
    return rounds;
}
