// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Follows the job's threads through the scheduler. It adds up their states and run-queue latencies, and takes the
// stacks of a sample of their waits. A thread's events come in order, since the scheduler's locks are held.

//go:build ignore

#include "fields.h"
#include "records.h"
#include "registers.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define TASK_DEAD 0x80

// A thread that waits for a core cannot be read from outside, so there is less to gain from listing its wait.
#define PREEMPTED_OLD_AFTER 1000000000ULL
#define FIRST_WORTH 10000000ULL
#define MAX_WEIGHT 1000000
#define LEAST_OLD 50000000ULL // leastOld in traced_linux.go
#define MOST_WORTH 0xffffffffULL

// Waits so brief that this many fit the spacing are an event loop's or a lock's, and come from few places.
#define BRIEF_WAITS 32
#define BRIEF_THINNING 5

// The reader sets these as it goes.
volatile __u64 epoch = 0;      // when tracing last began; 0 while it is off
volatile __u64 lease = 0;      // tracing turns itself off after this, so that a reader that stalls costs next to nothing
volatile __u64 old_before = 0; // waits that began by this time are reported, with or without a stack
volatile __u64 spacing = 0;    // the time of waiting that a stack should stand for
volatile __u64 usual_wait = 0; // if set, what the waits of threads older than the epoch are first taken to last
volatile __s64 stacks_left = 0;
volatile __u32 held = 0; // a process that is left alone until it runs the command that it was started for

// Until a thread has been found throttled, few wake-ups look for it.
static volatile __u32 ever_throttled;

// By the address of the task.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, __u64);
    __type(value, struct thread);
} threads SEC(".maps");

// By pid. The entry for 0 takes the processes that do not fit.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 256);
    __type(key, __u32);
    __type(value, struct latencies);
} latencies SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct work);
} work SEC(".maps");

static const struct latencies no_latencies = {};

static __always_inline struct work *this_work(void) {
    __u32 zero = 0;
    return bpf_map_lookup_elem(&work, &zero);
}

// An entry from an earlier epoch may be of a task that ended unseen, and whose memory is now another's.
static __always_inline struct thread *known(__u64 task, __u64 current_epoch) {
    struct thread *t = bpf_map_lookup_elem(&threads, &task);
    return t && t->epoch == current_epoch ? t : 0;
}

static __always_inline __u32 quick_process_id(__u64 task) {
    return own_namespace == FIRST_NAMESPACE ? kernel_u32(task + fields.tgid) : process_id(task);
}

// enter makes an entry for a task, if it is the job's. It has been in that state since born, for all that is known.
__noinline int enter(__u64 task, __u32 pid, __u64 born, __u32 state, __u64 current_epoch) {
    if (pid == held || !bpf_map_lookup_elem(&members, &pid)) {
        return 0;
    }
    struct thread t = {
        .id = {.pid = pid, .tid = thread_id(task), .born = born},
        .wait = {.since = born, .woke = born, .state = state, .preempted = state == RUNNABLE},
        .epoch = current_epoch,
        .worth = {usual_wait && born == current_epoch ? usual_wait : FIRST_WORTH, FIRST_WORTH},
    };
    if (!t.id.tid) {
        return 0;
    }
    if (bpf_map_update_elem(&threads, &task, &t, BPF_ANY)) {
        struct work *w = this_work();
        if (w) {
            w->untracked++;
        }
        return 0;
    }
    return 1;
}

static __always_inline struct thread *thread_of(__u64 task, enum state if_new, __u64 current_epoch) {
    struct thread *t = known(task, current_epoch);
    if (t || !enter(task, quick_process_id(task), current_epoch, if_new, current_epoch)) {
        return t;
    }
    return known(task, current_epoch);
}

// current_u32 reads a field of the running task in place, which costs far less than a helper's call.
static __always_inline __u32 current_u32(const void *current, __u32 offset) { return *(const __u32 *)((const char *)current + offset); }

static __always_inline int is_throttled(__u64 task) {
    if (fields.cfs_rq == MISSING || fields.throttle_count == MISSING || !kernel_u32(kernel_u64(task + fields.cfs_rq) + fields.throttle_count)) {
        return 0;
    }
    if (!ever_throttled) {
        ever_throttled = 1;
    }
    return 1;
}

static __always_inline int is_old(const struct wait *wait) {
    return wait->since + (wait->preempted ? PREEMPTED_OLD_AFTER : 0) <= old_before;
}

static __always_inline void describe_actor(struct actor *actor, __u64 task) {
    actor->tid = (__u32)thread_id(task);
    bpf_probe_read_kernel(actor->name, sizeof actor->name, (void *)(task + fields.comm));
}

static __always_inline void retire(struct thread *t, __u64 task, __u64 now) {
    struct died *died = bpf_ringbuf_reserve(&ring, sizeof *died, 0);
    if (died) {
        died->kind = KIND_DIED;
        died->time = now;
        died->thread = *t;
        bpf_ringbuf_submit(died, ring_flags());
    } else {
        __sync_fetch_and_add(&lost.samples, 1);
    }
    bpf_map_delete_elem(&threads, &task);
}

// chance returns n for a wait whose stack should be taken once in n times. It depends only on the thread's past, so
// weighing by n gives the right sums.
static __always_inline __u32 chance(__u64 worth) {
    __u64 wanted = spacing;
    if (worth >= wanted) {
        return 1;
    }
    __u64 n = (wanted + (worth / 2)) / (worth + 1);
    if (n > BRIEF_WAITS) {
        n *= BRIEF_THINNING;
    }
    return n < 1 ? 1 : n > MAX_WEIGHT ? MAX_WEIGHT : n;
}

static __always_inline void take_stack(void *ctx, struct thread *t, __u32 weight, __u64 next, struct work *w) {
    if (stacks_left <= 0) {
        w->denied++;
        return;
    }
    struct sample *sample = capture_begin();
    if (!sample) {
        return;
    }
    __sync_fetch_and_add(&stacks_left, -1);
    struct began *began = (struct began *)sample->note;
    began->id = t->id;
    began->wait = t->wait;
    began->wait.weight = weight;
    // Until the thread wakes, its wait's place for that time holds the number of its system call.
    __u64 regs = bpf_task_pt_regs(bpf_get_current_task_btf());
    began->wait.woke = (__s32)kernel_u32(xtop_arm64 ? regs + (35ULL * 8) : regs + (15ULL * 8)); // syscallno, or orig_rax
    if (t->wait.preempted) {
        describe_actor(&began->holder, next);
    } else {
        struct interpreter *python = bpf_map_lookup_elem(&interpreters, &t->id.pid);
        began->holder.tid = python ? user_u64(python->gil) : 0;
    }
    if (capture_send(ctx, sample)) {
        t->wait.weight = weight;
    }
    w->stacks++;
    w->stack_time += bpf_ktime_get_ns() - t->wait.since;
}

static __always_inline struct place *place_of(struct thread *t) {
#pragma unroll
    for (int i = 0; i < PLACES; i++) {
        if (t->places[i].at == t->at) {
            return &t->places[i];
        }
    }
    return 0;
}

// worth_here is what a thread's waits have lately stood for at the place where it now blocks, if that is known.
static __always_inline __u64 worth_here(struct thread *t) {
    __u64 regs = bpf_task_pt_regs(bpf_get_current_task_btf());
    t->at = kernel_u32(regs + ((xtop_arm64 ? 31ULL : 19ULL) * 8)); // sp
    const struct place *place = place_of(t);
    return place ? place->worth : 0;
}

// learn_place reports whether a wait was the first long one at its place.
static __always_inline int learn_place(struct thread *t, __u64 length) {
    struct place *place = place_of(t);
    __u32 worth = length < MOST_WORTH ? length : MOST_WORTH;
    if (place) {
        place->worth = (place->worth / 2) + (worth / 2);
    } else if (length >= spacing) {
        t->places[t->placed++ % PLACES] = (struct place){t->at, worth};
        return length >= LEAST_OLD;
    }
    return 0;
}

static __always_inline void switch_out(struct bpf_raw_tracepoint_args *ctx, struct thread *t, __u32 state, __u64 now, struct work *w) {
    __u64 task = ctx->args[1];
    __u64 ran = now > t->wait.since ? now - t->wait.since : 0;
    t->totals.running += ran;
    t->totals.switches++;
    w->ran += ran;
    w->switches++;
    int preempted = ctx->args[0] || state == 0;
    t->wait = (struct wait){.since = now, .woke = now, .state = preempted ? RUNNABLE : BLOCKED, .preempted = preempted};
    if (state & TASK_DEAD) {
        retire(t, task, now);
        return;
    }
    t->wait.throttled = preempted && is_throttled(task);
    // Counting some of the run gives a thread that seldom waits a stack for each wait, however short.
    __u64 *worth = preempted ? &t->worth[1] : &t->worth[0];
    __u64 here = preempted ? 0 : worth_here(t);
    __u32 weight = chance(here > *worth ? here : *worth);
    *worth += preempted ? ran / 256 : ran / 64;
    w->random = (w->random * 6364136223846793005ULL) + now;
    if ((__u32)(w->random >> 32) % weight == 0) {
        take_stack(ctx, t, weight, ctx->args[2], w);
    }
}

__noinline int count_latency(__u32 pid, __u64 ns) {
    struct latencies *l = bpf_map_lookup_elem(&latencies, &pid);
    if (!l) {
        if (bpf_map_update_elem(&latencies, &pid, &no_latencies, BPF_NOEXIST) && !bpf_map_lookup_elem(&latencies, &pid)) {
            pid = 0;
        }
        l = bpf_map_lookup_elem(&latencies, &pid);
    }
    if (l) {
        __sync_fetch_and_add(&l->total, ns);
        __sync_fetch_and_add(&l->buckets[bucket_of(ns)], 1);
    }
    return 0;
}

static __always_inline int report_end(struct thread *t, __u64 previous, __u64 now) {
    struct ended *ended = bpf_ringbuf_reserve(&ring, sizeof *ended, 0);
    if (!ended) {
        __sync_fetch_and_add(&lost.samples, 1);
        return 0;
    }
    ended->kind = KIND_ENDED;
    ended->time = now;
    ended->id = t->id;
    ended->wait = t->wait;
    describe_actor(&ended->holder, previous);
    bpf_ringbuf_submit(ended, ring_flags());
    return 1;
}

// previous is 0 for a switch that was not seen.
static __always_inline void switch_in(struct thread *t, __u64 previous, __u64 now) {
    struct wait *wait = &t->wait;
    // A wait that lacks a wake-up had it before the thread had quite left the CPU.
    if (wait->state == RUNNING || wait->since > now) {
        wait->since = wait->woke = now;
    } else if (wait->state == BLOCKED || wait->woke > now) {
        wait->woke = now;
    }
    __u64 blocked = wait->woke - wait->since;
    __u64 runnable = now - wait->woke;
    if (wait->throttled) {
        t->totals.throttled += runnable;
    } else {
        t->totals.runnable += runnable;
    }
    if (previous && wait->woke != t->epoch) { // or its end or its start was not seen
        count_latency(t->id.pid, runnable);
    }
    __u64 *worth = wait->preempted ? &t->worth[1] : &t->worth[0];
    __u64 length = blocked + runnable;
    __u64 most = (8 * spacing) + FIRST_WORTH;
    *worth = *worth - (*worth / 8) + ((length < most ? length : most) / 8);

    // No other wait's stack can stand for the first at a place.
    int first = !wait->preempted && learn_place(t, blocked);
    wait->listed = wait->weight == 1 || is_old(wait) || first;
    int reported = (wait->weight || wait->listed) && report_end(t, previous, now);
    if (!reported || !wait->listed) {
        t->totals.unlisted_blocked += blocked;
        t->totals.unlisted_runnable += runnable;
    }
    *wait = (struct wait){.since = now, .state = RUNNING};
}

SEC("raw_tracepoint/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args *ctx) {
    __u64 current_epoch = epoch;
    struct work *w = this_work();
    if (!current_epoch || !w) {
        return 0;
    }
    __u64 previous = ctx->args[1];
    const void *current = bpf_get_current_task_btf();
    __u32 state = current_u32(current, fields.state);
    int from_idle = current_u32(current, fields.tgid) == 0;
    struct thread *in = thread_of(ctx->args[2], RUNNABLE, current_epoch);
    struct thread *out = from_idle ? 0 : thread_of(previous, RUNNING, current_epoch);
    __u64 now = 0;
    if (in) {
        now = bpf_ktime_get_ns();
        switch_in(in, previous, now);
    }
    if (out) {
        now = now ? now : bpf_ktime_get_ns();
        // A kernel can leave out a switch, and the whole wait before it would pass for running.
        if (out->wait.state != RUNNING && out->wait.since != current_epoch) {
            switch_in(out, 0, out->wait.state == RUNNABLE ? out->wait.woke : now);
        }
        switch_out(ctx, out, state, now, w);
    } else if (!now) {
        w->strangers++;
    }
    if (now > lease) {
        lease = now;
        epoch = 0;
    }
    return 0;
}

// This one runs in the waker, and the next perhaps on the CPU of the thread that wakes.
SEC("raw_tracepoint/sched_waking")
int on_waking(struct bpf_raw_tracepoint_args *ctx) {
    __u64 current_epoch = epoch;
    struct thread *t = current_epoch ? known(ctx->args[0], current_epoch) : 0;
    if (!t || t->wait.state != BLOCKED || !(t->wait.weight || is_old(&t->wait))) {
        return 0;
    }
    __u64 start = bpf_ktime_get_ns();
    struct work *w = this_work();
    struct woken *woken = w ? bpf_ringbuf_reserve(&ring, sizeof *woken, 0) : 0;
    if (!woken) {
        return 0;
    }
    woken->kind = KIND_WOKEN;
    woken->id = t->id;
    woken->since = t->wait.since;
    describe_actor(&woken->waker, bpf_get_current_task());
    long bytes = bpf_get_stack(ctx, woken->kernel, sizeof woken->kernel, 0);
    woken->kernel_frames = bytes > 0 ? (__u64)bytes / 8 : 0;
    bpf_ringbuf_submit(woken, BPF_RB_NO_WAKEUP);
    w->stack_time += bpf_ktime_get_ns() - start;
    return 0;
}

SEC("raw_tracepoint/sched_wakeup")
int on_wakeup(struct bpf_raw_tracepoint_args *ctx) {
    __u64 current_epoch = epoch;
    __u64 task = ctx->args[0];
    struct thread *t = current_epoch ? thread_of(task, BLOCKED, current_epoch) : 0;
    if (t && t->wait.state == BLOCKED) {
        t->wait.woke = bpf_ktime_get_ns();
        t->wait.throttled = (ever_throttled || t->wait.weight) && is_throttled(task);
        t->wait.state = RUNNABLE;
    }
    return 0;
}

SEC("raw_tracepoint/sched_wakeup_new")
int on_new(struct bpf_raw_tracepoint_args *ctx) {
    __u64 current_epoch = epoch;
    __u64 task = ctx->args[0];
    if (current_epoch) {
        enter(task, quick_process_id(task), bpf_ktime_get_ns(), RUNNABLE, current_epoch);
    }
    return 0;
}

// A thread that calls exec takes the id of its process.
SEC("raw_tracepoint/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx) {
    __u64 current_epoch = epoch;
    __u64 task = ctx->args[0];
    __u32 pid = current_process_id();
    __u64 now = bpf_ktime_get_ns();
    struct thread *t = current_epoch ? known(task, current_epoch) : 0;
    if (t && t->id.tid != pid) {
        retire(t, task, now);
    } else if (pid == held) {
        held = 0;
    } else {
        return 0;
    }
    if (current_epoch) {
        enter(task, pid, now, RUNNING, current_epoch);
    }
    return 0;
}
