// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// System calls, where threads wait and wake each other.
//
// A thread settles before it wakes another. So one that a member wakes has lost that much already, and gets it as
// credit, but for no more than it has waited. A timer or a device knows nothing of the debt, and a wait for one earns none.
#pragma once

#include "stops.h"

#define TICK_MARK 0x6b63697470746f78 // as in ticks.c
#define PYTHON_MARK 0x6c6c616379706f78 // pycalls.Mark
#define BRIEF (30 * MICROSECOND)     // a call that was no longer did not wait

INLINE struct call *call_of(__u32 number) { return bpf_map_lookup_elem(&calls, &number); }

INLINE __u64 file_key(__u64 id, __s64 descriptor) { return id >> 32 << 32 | (__u32)descriptor; }

// These three return the traits of this very call. The first also notes the word that it waits on.
INLINE __u32 futex_traits(struct thread *t, const struct call_context *ctx) {
    enum { WAIT = 0, LOCK_PI = 6, WAIT_BITSET = 9, WAIT_REQUEUE_PI = 11, LOCK_PI2 = 13 };
    const __u32 waits = 1 << WAIT | 1 << LOCK_PI | 1 << WAIT_BITSET | 1 << WAIT_REQUEUE_PI | 1 << LOCK_PI2;
    // A contended mutex holds 2 in glibc and Rust. Other waits are for work to come, and shortening those means nothing.
    __u32 operation = ctx->arguments[1] & 15;
    int locked = (__u32)ctx->arguments[2] == 2 || operation == LOCK_PI || operation == LOCK_PI2;
    if (operation == WAIT || operation == WAIT_BITSET) {
        t->futex = ctx->arguments[0];
        t->futex_value = ctx->arguments[2];
    }
    return FUTEX | (waits >> operation & 1 ? AWAITS | (locked ? LOCKED : 0) : WAKES);
}

// The operations are those of FreeBSD's sys/umtx.h.
INLINE __u32 umtx_traits(const struct call_context *ctx) {
    enum { WAIT = 2, MUTEX_LOCK = 5, CV_WAIT = 8, WAIT_UINT = 11, RW_RDLOCK, RW_WRLOCK, WAIT_PRIVATE = 15, MUTEX_WAIT = 17, SEM2_WAIT = 23 };
    const __u32 locks = 1 << MUTEX_LOCK | 1 << MUTEX_WAIT;
    const __u32 waits = locks | 1 << WAIT | 1 << CV_WAIT | 1 << WAIT_UINT | 1 << RW_RDLOCK | 1 << RW_WRLOCK | 1 << WAIT_PRIVATE | 1 << SEM2_WAIT;
    __u32 operation = ctx->arguments[1] & 31;
    return FUTEX | (waits >> operation & 1 ? AWAITS | (locks >> operation & 1 ? LOCKED : 0) : WAKES);
}

INLINE __u32 refine(const struct hit *h, const struct call_context *ctx, __u32 traits) {
    if (traits & FUTEX) {
        return traits & UMTX ? umtx_traits(ctx) : futex_traits(h->thread, ctx);
    }
    if (!(traits & (ON_FILE | CLOSES))) {
        return traits;
    }
    __u64 key = file_key(h->id, ctx->arguments[0]);
    if (traits & CLOSES) {
        bpf_map_delete_elem(&files, &key);
        return traits;
    }
    return bpf_map_lookup_elem(&files, &key) ? DISK : traits;
}

INLINE void note_wake(struct hit *h, enum channel channel) {
    h->window->wakes[channel].settled = h->thread->settled;
    h->window->wakes[channel].at = h->now;
}

INLINE int wait_class(__u32 traits) {
    if (traits & (DISK | SLEEPING)) {
        return traits & DISK ? DISK_WAITS : SLEEPS;
    }
    return traits & LOCKED ? LOCK_WAITS : WAIT_CLASSES;
}

INLINE int waits_in_region(const struct hit *h, __u32 traits) {
    return h->plan->region == WAITS_IN_FUNCTION ? in_function(h)
                                                : h->plan->region == WAITS_OF_CLASS && (__u32)wait_class(traits) == h->plan->which;
}

INLINE void tick(__u64 address) {
    struct thread *t = find_thread(bpf_get_current_pid_tgid());
    struct hit h;
    if (!t) {
        return;
    }
    t->ticks++;
    if (!t->call_began && !t->syncing && begin(&h)) {
        t->hits--; // they tell whether it needs ticks
        settle(&h);
        sample(&h, address);
        resume(&h);
    }
}

INLINE void enter_call(struct hit *h, const struct call_context *ctx, __u32 traits) {
    struct thread *t = h->thread;
    t->futex = 0;
    traits = refine(h, ctx, traits);
    stop_earning(h);
    credit(h, displaced(h));
    // A pause just before a wait would widen the gap in which a program misses a signal.
    if (traits & (WAKES | YIELDS)) {
        pay(h, SPIN);
    }
    if (traits & WAKES && traits & (FUTEX | EXITS)) {
        note_wake(h, BY_FUTEX);
    }
    if (traits & WAKES && !(traits & FUTEX)) {
        note_wake(h, BY_WRITE);
    }
    if (traits & READS) {
        note_wake(h, BY_READ);
    }
    if (traits & (DISK | SLEEPING) && ((h->plan->region == IN_FUNCTION && in_function(h)) || waits_in_region(h, traits))) {
        start_earning(h, 0);
    }
    t->call_traits = traits;
    t->call_began = traits & EXITS ? 0 : h->plan->start + h->now;
}

// It returns what the member that ended the wait had settled by then, or -1 if none did.
INLINE __s64 waker_settled(const struct hit *h, __u32 traits, __s64 result, __s64 began) {
    if (!(traits & AWAITS) || result < 0 || (traits & POLLS && result == 0)) {
        return -1;
    }
    const struct wake *w = &h->window->wakes[BY_WRITE];
    if (traits & FUTEX) {
        w = &h->window->wakes[BY_FUTEX];
    } else if (traits & WAKES) {
        w = &h->window->wakes[BY_READ];
    }
    // The waker notes its call as it begins, which may be just before this one did.
    if (w->at > 0 && w->at >= began - BRIEF) {
        return w->settled;
    }
    return traits & FUTEX ? debt(h) : -1;
}

// A timeout comes early in virtual time, perhaps only because the waker is paused, as one that holds Python's lock is.
// So the wait goes on for what is owed. It reports whether the thread would have been woken by then.
INLINE int woken_after_all(struct hit *h, __s64 result) {
    enum { ETIMEDOUT = 110 };
    if (result != -ETIMEDOUT || !h->thread->futex) {
        return 0;
    }
    pay(h, WATCH);
    return futex_has_changed(h->thread);
}

INLINE void survey_wait(struct hit *h, __u32 traits, __s64 span, int by_member) {
    __u64 class = wait_class(traits);
    if (class < WAIT_CLASSES && span > BRIEF) {
        __sync_fetch_and_add(&h->window->waited[class], span);
    }
    if (traits & (POLLS | READS) && span > BRIEF) {
        __sync_fetch_and_add(by_member ? &h->window->woken_inside : &h->window->woken_outside, 1);
    }
}

INLINE void leave_call(struct hit *h, __s64 result) {
    struct thread *t = h->thread;
    __u32 traits = t->call_traits;
    __s64 began = most((__s64)(t->call_began - h->plan->start), 0);
    __s64 span = h->now - began;
    int has_earned = t->opened != CLOSED;
    int kept_core = own_core(h)->visitor == h->id;
    __s64 waker = woken_after_all(h, result) ? debt(h) : waker_settled(h, traits, result, began);
    int by_device = span > BRIEF && waker < 0 && (traits & (DISK | SLEEPING) || (traits & (AWAITS | WAKES)) == AWAITS);
    t->call_began = 0;
    stop_earning(h);
    if (h->plan->survey && (result > 0 || !(traits & (POLLS | READS)))) {
        survey_wait(h, traits, span, waker >= 0);
    }

    __s64 before = t->settled;
    __s64 on_core = displaced(h);
    credit(h, most(by_device ? 0 : on_core, least(waker - before, span)));
    span -= t->settled - before;
    if (h->plan->region == IN_PYTHON && by_device) {
        sample(h, 0);
    }
    // A function's time includes its calls, but for waits that are another thread's work.
    int own_time = by_device || (kept_core && (waker < 0 || span <= BRIEF));
    if (!has_earned && !t->syncing && ((own_time && holds_calls(h)) || (span > BRIEF && waits_in_region(h, traits)))) {
        earn(h, saved(h, span), own_time && !by_device);
    }
    enum manner asleep = kept_core ? SLEEP_AND_SPIN : SLEEP;
    pay(h, by_device ? asleep : SPIN);
    enter_segment(h, AFTER_CALL + traits % 47); // which keeps the common kinds of call apart
    resume(h);
}

INLINE void before_call(const struct call_context *ctx, struct call *call) {
    struct hit h;
    keep_clear_of_stops();
    if (begin(&h)) {
        if (h.plan->survey) {
            __sync_fetch_and_add(&call->count, 1);
        }
        enter_call(&h, ctx, call->traits);
        end(&h);
    }
}

INLINE void after_call(__u32 traits, __s64 result) {
    struct hit h;
    if (!begin(&h)) {
        struct thread *t = find_thread(bpf_get_current_pid_tgid());
        if (t) {
            t->call_began = t->calling = 0;
        }
        return;
    }
    h.thread->calling = 0;
    if (traits & OPENS && result >= 0) {
        const __u64 key = file_key(h.id, result);
        const __u8 yes = 1;
        bpf_map_update_elem(&files, &key, &yes, BPF_ANY);
    }
    if (!h.thread->call_began) { // it began before the window
        h.thread->call_traits = traits & FUTEX ? FUTEX | AWAITS : traits;
        h.thread->call_began = h.plan->start;
        h.thread->futex = 0;
    }
    leave_call(&h, result);
}
