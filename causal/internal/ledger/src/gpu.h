// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// GPU work. Nothing is put on the device. Its queue has a virtual time, which each launch advances by the kernel's usual
// run. A thread that waits for the queue is then held back until that time, and so pays the queue's debt.
#pragma once

#include "account.h"

// The cookies of hooks on the driver.
enum { KERNEL_FIRST, KERNEL_SECOND, GRAPH_FIRST };
enum { AWAITS_ALL, AWAITS_SOME, MAY_AWAIT_ALL };

#define SLOWEST_CALL (150 * MICROSECOND) // of the driver's, when it does not wait

INLINE struct queue *find_queue(const struct hit *h) {
    __u32 process = h->id >> 32;
    struct queue *q = bpf_map_lookup_elem(&queues, &process);
    if (!q) {
        const struct queue fresh = {};
        bpf_map_update_elem(&queues, &process, &fresh, BPF_NOEXIST);
        q = bpf_map_lookup_elem(&queues, &process);
    }
    if (q && q->epoch != h->epoch) {
        q->epoch = h->epoch;
        q->settled = q->unowed = 0;
    }
    return q;
}

INLINE __s64 real_end(const struct hit *h, const struct queue *q) { return most((__s64)(q->ends - h->plan->start), 0); }

// A step is done when the work that it has launched is.
INLINE __s64 progress_time(const struct hit *h) {
    const struct queue *q = h->thread->launches ? find_queue(h) : 0;
    return most(h->now - debt(h) + h->plan->refund, q ? real_end(h, q) - q->settled : 0);
}

INLINE void enqueue(struct hit *h, struct queue *q, const struct work *w) {
    __s64 gain = h->plan->region == KERNELS ? saved(h, w->in_region) : 0;
    __s64 virtual_end = most(real_end(h, q) - q->settled, h->now - h->thread->settled) + w->run - gain;
    __s64 ends = most(real_end(h, q), h->now) + w->run;
    q->ends = h->plan->start + ends;
    q->settled = ends - virtual_end;
    __sync_fetch_and_add(&q->unowed, gain);
}

// Every thread owes what the queue has earned, but only from the next launch or wait on. The driver takes locks before it
// submits a kernel, and a pause there would delay the kernel by its own gain.
INLINE void owe_queue(struct hit *h) {
    struct queue *q = find_queue(h);
    if (q && q->unowed) {
        add_to_meter(&h->window->debt, __sync_lock_test_and_set(&q->unowed, 0), 0);
    }
}

INLINE void count_launch(const struct handle *key) {
    __u64 *count = bpf_map_lookup_elem(&launched, key);
    const __u64 first = 1;
    if (count) {
        ++*count;
    } else {
        bpf_map_update_elem(&launched, key, &first, BPF_NOEXIST);
    }
}

// A wait that took time shows when the work really ended, which corrects the estimate. What the thread was credited with
// meanwhile is left out: it waited for a paused thread's lock or core, and not for the GPU.
INLINE void await_queue(struct hit *h, struct queue *q, __s64 began, __u64 how) {
    struct thread *t = h->thread;
    __s64 credited = began ? most(t->settled - t->sync_settled, 0) : 0;
    __s64 settled = t->settled - credited;
    __s64 returned = h->now - credited;
    int waited = returned - began > SLOWEST_CALL;
    int all = how == AWAITS_ALL || (how == MAY_AWAIT_ALL && waited);
    if (waited && real_end(h, q) < began) { // for work that no launch told of, such as a copy
        q->settled = began - most(real_end(h, q) - q->settled, began - settled);
        q->ends = h->plan->start + began;
    }
    __s64 ended = least(waited ? most(returned, real_end(h, q)) : real_end(h, q), h->now);
    if (all) {
        q->ends = h->plan->start + ended;
    }
    if (all || waited) {
        __s64 ready = waited ? began : returned; // a call that did not wait took the thread's own time
        t->settled = least(h->now - most(ready - settled, ended - q->settled), debt(h));
    }
}
