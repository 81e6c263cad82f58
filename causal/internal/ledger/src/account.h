// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// One thread's account with the job's debt. A thread in the region earns, and the debt grows as it does. Every other
// thread settles that debt: by pausing, or with credit for time that it has lost anyway.
#pragma once

#include "books.h"

#define INLINE static __always_inline

#define MICROSECOND 1000L
#define NEGLIGIBLE 300
#define SHORTEST_PAUSE (4 * MICROSECOND)
#define CORE_CHECK (200 * MICROSECOND)
#define OVERRUN (5 * MICROSECOND)
#define OVERSLEEP (120 * MICROSECOND)
#define SHORTEST_NAP (150 * MICROSECOND)
#define LONGEST_SPIN (20000 * MICROSECOND)
#define LONGEST_CHASE (200000 * MICROSECOND)

// How a thread pauses. One that was running spins: sleeping is coarse, lends the core to threads that should not have it,
// and lets the core cool, so that the work after it is slower. One that a timer or a device has woken sleeps on, and
// spins the last of it only if that takes the core from no other member. One whose wait on a futex has timed out
// watches that between naps.
enum manner { SPIN, SLEEP_AND_SPIN, SLEEP, WATCH };

struct hit {
    const struct plan *plan;
    struct window *window;
    struct cores *cores;
    struct thread *thread;
    __u64 id, epoch;
    __s64 now;
    __s64 due, nap, next_check, last_owed; // during a pause
    enum manner manner;
};

INLINE __s64 least(__s64 a, __s64 b) { return a < b ? a : b; }
INLINE __s64 most(__s64 a, __s64 b) { return a > b ? a : b; }

INLINE __u64 read_switch(__u32 which) {
    const volatile __u64 *value = bpf_map_lookup_elem(&switches, &which);
    return value ? *value : 0;
}

static __noinline struct thread *add_thread(__u64 id) {
    struct thread fresh = {};
    bpf_map_update_elem(&threads, &id, &fresh, BPF_NOEXIST);
    return bpf_map_lookup_elem(&threads, &id);
}

// The thread may have left its calls unseen.
static __noinline void begin_spell(struct thread *t, __u32 spell) {
    t->call_began = t->calling = 0;
    for (int i = 0; i < FUNCTIONS; i++) {
        t->outermost[i] = t->calls[i] = 0;
    }
    t->spell = spell;
}

INLINE struct thread *find_thread(__u64 id) {
    struct thread *t = bpf_map_lookup_elem(&threads, &id) ?: add_thread(id);
    __u32 spell = read_switch(SPELL);
    if (t && t->spell != spell) {
        begin_spell(t, spell);
    }
    return t;
}

INLINE __s64 saved(const struct hit *h, __s64 span) { return span * h->plan->speedup >> 10; }

// A term is opened by subtracting what it would be worth had it been open from the start, and closed by adding that. So
// one atomic word tells every thread the sum at any instant.
INLINE __s64 read_meter(const __u64 *meter, __s64 worth) {
    __s64 word = *(const volatile __s64 *)meter;
    return (word >> OPEN_BITS) + (word & OPEN_MASK) * worth;
}

INLINE void add_to_meter(__u64 *meter, __s64 amount, __s64 terms) {
    __sync_fetch_and_add(meter, ((__u64)amount << OPEN_BITS) + terms);
}

INLINE __s64 debt(const struct hit *h) { return read_meter(&h->window->debt, saved(h, h->now)); }

INLINE struct core *core_at(const struct hit *h, __u64 number) {
    asm volatile("" : "+r"(number));
    return &h->cores->of[number % CORES];
}

INLINE struct core *own_core(const struct hit *h) { return core_at(h, h->thread->core); }
INLINE __s64 removed_on_core(const struct hit *h) { return read_meter(&own_core(h)->removed, saved(h, h->now)); }

INLINE int in_function(const struct hit *h) {
    __u64 which = h->plan->which;
    asm volatile("" : "+r"(which));
    return h->thread->outermost[which % FUNCTIONS] != 0;
}

INLINE int in_region(const struct hit *h) {
    return h->plan->region == IN_FUNCTION ? in_function(h) : h->thread->sampled;
}

INLINE int holds_calls(const struct hit *h) { return h->plan->region != AT_ADDRESSES && in_region(h); }

// It reports whether a window is on, and the thread is not in one of these programs already, as under a signal.
INLINE int find_books_of(struct hit *h, __u64 id) {
    h->epoch = read_switch(EPOCH);
    if (!h->epoch) {
        return 0;
    }
    __u32 index = h->epoch % WINDOWS;
    h->id = id;
    h->plan = bpf_map_lookup_elem(&plans, &index);
    h->window = bpf_map_lookup_elem(&windows, &index);
    h->cores = bpf_map_lookup_elem(&cores, &index);
    struct thread *t = h->thread = find_thread(h->id);
    if (!h->plan || !h->window || !h->cores || !t || t->busy == h->epoch) {
        return 0;
    }
    t->hits++;
    t->hits_in_region += holds_calls(h);
    return 1;
}

INLINE int find_books(struct hit *h) { return find_books_of(h, bpf_get_current_pid_tgid()); }

// It tells without the clock, which is much of a hit's cost, that there is nothing to settle.
INLINE int is_square(const struct hit *h) {
    const struct thread *t = h->thread;
    __s64 word = *(const volatile __s64 *)&h->window->debt;
    return t->epoch == h->epoch && !(word & OPEN_MASK) && (word >> OPEN_BITS) - t->settled < SHORTEST_PAUSE;
}

INLINE void forget_samples(struct thread *t) { t->segments_ticked = t->last_in_region = t->sampled = 0; }

INLINE void claim_books(const struct hit *h) {
    *(volatile __u64 *)&h->thread->busy = h->epoch;
    asm volatile("" ::: "memory");
}

INLINE int open_books_at(struct hit *h, __u64 now) {
    struct thread *t = h->thread;
    if (now > read_switch(DEADLINE) || now < h->plan->start) {
        t->busy = 0;
        return 0;
    }
    h->now = (__s64)(now - h->plan->start);
    if (t->epoch != h->epoch) {
        t->settled = t->epoch ? 0 : debt(h); // a new thread was started by one that had settled
        t->earned = t->paused = t->core_removed = 0;
        t->opened = CLOSED;
        t->core_checked = -CORE_CHECK;
        forget_samples(t);
        t->epoch = h->epoch;
    }
    return 1;
}

INLINE int open_books(struct hit *h) {
    claim_books(h);
    return open_books_at(h, bpf_ktime_get_ns());
}

INLINE int begin(struct hit *h) { return find_books(h) && open_books(h); }

INLINE void end(struct hit *h) {
    asm volatile("" ::: "memory");
    *(volatile __u64 *)&h->thread->busy = 0;
}

INLINE void start_earning(struct hit *h, int on_core) {
    struct thread *t = h->thread;
    add_to_meter(&h->window->debt, -saved(h, h->now), 1);
    if (on_core) {
        add_to_meter(&own_core(h)->removed, -saved(h, h->now), 1);
    }
    t->earns_on = on_core ? t->core : NO_CORE;
    t->opened = h->now;
}

INLINE void stop_earning(struct hit *h) {
    struct thread *t = h->thread;
    if (t->opened == CLOSED) {
        return;
    }
    __s64 amount = saved(h, h->now) - saved(h, t->opened);
    t->opened = CLOSED;
    add_to_meter(&h->window->debt, saved(h, h->now), -1);
    if (t->earns_on != NO_CORE) {
        add_to_meter(&core_at(h, t->earns_on)->removed, saved(h, h->now), -1);
        t->core_removed += amount;
    }
    t->earned += amount;
    t->settled += amount;
}

// earn is for time that has turned out, afterwards, not to count.
INLINE void earn(struct hit *h, __s64 amount, int on_core) {
    add_to_meter(&h->window->debt, amount, 0);
    if (on_core) {
        add_to_meter(&own_core(h)->removed, amount, 0);
        h->thread->core_removed += amount;
    }
    h->thread->earned += amount;
    h->thread->settled += amount;
}

// It returns the time that others have removed from the thread's core since the thread last asked.
INLINE __s64 displaced(struct hit *h) {
    struct thread *t = h->thread;
    __u16 was = t->core;
    if (h->now - t->core_checked >= CORE_CHECK) {
        t->core = xtop_core() % CORES;
        t->core_checked = h->now;
    }
    __s64 removed = removed_on_core(h);
    __s64 amount = was == t->core ? removed - t->core_removed : 0;
    t->core_removed = removed;
    own_core(h)->visitor = h->id;
    return amount;
}

INLINE void credit(struct hit *h, __s64 amount) {
    if (amount > 0) {
        h->thread->settled = most(h->thread->settled, least(h->thread->settled + amount, debt(h)));
    }
}

INLINE int futex_has_changed(const struct thread *t) {
    __u32 word = 0;
    return !bpf_probe_read_user(&word, sizeof word, (void *)t->futex) && word != (__u32)t->futex_value;
}

INLINE __s64 time_to_sleep(struct hit *h, __s64 owed) {
    if (h->manner == WATCH) {
        h->nap = most(SHORTEST_NAP, h->nap + (h->nap >> 3));
        return owed > OVERSLEEP ? least(owed, h->nap) : 0;
    }
    if (h->manner == SLEEP) { // the debt grows meanwhile, and each sleep costs the core two switches
        __u64 sixteenths = (__u64)least(h->due, h->now) * 16 / ((__u64)h->now + 1);
        return owed > OVERSLEEP / 4 ? owed + (__s64)(owed * sixteenths / 16) : 0;
    }
    return owed > (h->manner == SPIN ? LONGEST_SPIN : 2 * OVERSLEEP) ? owed - OVERSLEEP : 0;
}

INLINE void check_later(struct hit *h, __s64 owed) {
    h->last_owed = owed;
    h->next_check = h->now + owed + LONGEST_CHASE;
}

// The debt grows during a pause, which can therefore take many times what was owed. Only one that gains nothing is given
// up: a thread that went on in debt would pay inside its next lock, and hold up others with it.
INLINE int is_futile(struct hit *h) {
    if (h->now <= h->next_check) {
        return 0;
    }
    __s64 before = h->last_owed;
    check_later(h, debt(h) - h->thread->settled);
    return h->last_owed >= before;
}

static long pause_step(__attribute__((unused)) __u64 round, struct hit *h) {
    struct thread *t = h->thread;
    if (h->due - t->settled < NEGLIGIBLE) { // each look takes the debt's cache line from those who earn
        h->due = debt(h);
    }
    __s64 owed = h->due - t->settled;
    if (owed < NEGLIGIBLE || is_futile(h) || read_switch(EPOCH) != h->epoch ||
        h->plan->start + h->now > read_switch(DEADLINE)) {
        return 1;
    }
    __s64 sleeps = time_to_sleep(h, owed);
    if (h->manner == WATCH && (!sleeps || futex_has_changed(t))) {
        return 1;
    }
    if (sleeps) {
        xtop_sleep(sleeps);
    }
    __s64 span = (__s64)(bpf_ktime_get_ns() - h->plan->start) - h->now;
    h->now += span;
    if (!sleeps && own_core(h)->visitor != h->id) {
        credit(h, displaced(h)); // another of the job's threads had the core, which is no pause
        return 0;
    }
    t->paused += span;
    t->settled += span;
    if (sleeps) {
        displaced(h);
    } else {
        add_to_meter(&own_core(h)->removed, span, 0);
        t->core_removed += span;
    }
    return 0;
}

// pay pauses until the thread's virtual time is the job's, so that what it does next happens in the right order.
// The driver takes locks and makes calls inside its waits, where a pause would pass for the GPU's time.
INLINE void pay(struct hit *h, enum manner manner) {
    struct thread *t = h->thread;
    h->due = debt(h);
    __s64 owed = h->due - t->settled;
    if (owed < SHORTEST_PAUSE || !h->plan->pauses || t->syncing) {
        return;
    }
    h->manner = manner;
    h->nap = 0;
    check_later(h, owed);
    bpf_loop(1 << 23, pause_step, h, 0);
    // The others make up for a pause that ran long.
    __s64 surplus = t->settled - debt(h);
    if (surplus > OVERRUN) {
        add_to_meter(&h->window->debt, surplus, 0);
        t->paused -= surplus;
        t->earned += surplus;
    }
}

// Between settle and resume the thread is in neither the region nor debt.
INLINE void settle(struct hit *h) {
    stop_earning(h);
    credit(h, displaced(h));
    pay(h, SPIN);
}

INLINE void resume(struct hit *h) {
    if (in_region(h) && !h->thread->syncing) {
        start_earning(h, 1);
    }
    end(h);
}

enum { ARRIVAL = 1, DEPARTURE = 2, WILL_DEPART = 4 };

INLINE void count_visit(struct hit *h, __u64 kinds, __s64 virtual_time) {
    struct window *w = h->window;
    if (kinds & DEPARTURE && w->in_flight & OPEN_MASK) { // not of what arrived before the window
        add_to_meter(&w->in_flight, virtual_time, -1);
        __sync_fetch_and_add(&w->departures, 1);
    }
    if (kinds & ARRIVAL) {
        if (kinds & WILL_DEPART && (w->in_flight & OPEN_MASK) < OPEN_MASK / 2) {
            add_to_meter(&w->in_flight, -virtual_time, 1);
        }
        w->visited = virtual_time;
        w->visited_real = h->now;
        __sync_fetch_and_add(&w->visits, 1);
    }
    w->last_event = virtual_time;
}
