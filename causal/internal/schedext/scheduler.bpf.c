// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// A thread that is in debt is preempted, and waits in a queue of its own until it has been held for that long. The others
// share one queue. xtop relays the debt, and what each thread has earned of it.

//go:build ignore

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct cpumask {
    unsigned long bits[1];
};

struct task_struct {
    int pid;
    const struct cpumask *cpus_ptr;
} __attribute__((preserve_access_index));

// Only the members that are used. They are matched with the kernel's by name.
struct sched_ext_ops {
    __s32 (*select_cpu)(struct task_struct *, __s32, __u64);
    void (*enqueue)(struct task_struct *, __u64);
    void (*dispatch)(__s32, struct task_struct *);
    void (*running)(struct task_struct *);
    void (*stopping)(struct task_struct *, bool);
    void (*quiescent)(struct task_struct *, __u64);
    void (*cpu_release)(__s32, void *);
    __s32 (*init)(void);
    __u64 flags;
    __u32 timeout_ms;
    char name[128];
};

__s32 scx_bpf_create_dsq(__u64 queue, __s32 node) __ksym;
__s32 scx_bpf_select_cpu_dfl(struct task_struct *task, __s32 cpu, __u64 flags, bool *is_idle) __ksym;
void scx_bpf_dsq_insert(struct task_struct *task, __u64 queue, __u64 slice, __u64 flags) __ksym;
bool scx_bpf_dsq_move_to_local(__u64 queue) __ksym;
__u32 scx_bpf_reenqueue_local(void) __ksym;
__s32 scx_bpf_pick_idle_cpu(const struct cpumask *allowed, __u64 flags) __ksym;
__u32 scx_bpf_nr_cpu_ids(void) __ksym;
void scx_bpf_kick_cpu(__s32 cpu, __u64 flags) __ksym;
__s32 scx_bpf_task_cpu(const struct task_struct *task) __ksym;

enum { OPS_ENQ_LAST = 1 << 1, OPS_SWITCH_PARTIAL = 1 << 3, KICK_IDLE = 1, KICK_PREEMPT = 1 << 1, MONOTONIC = 1 };

#define ENQUEUED_AGAIN (1ULL << 40)

#define SLOTS 512 // a slot's number is its queue's too
#define SHARED SLOTS
#define SLICE 3000000
#define LOOK_EVERY 500000
#define LEAST_HOLD 200000
#define STARVED_AFTER 600000000
#define LONGEST_LOOK 20000000 // after a longer one the machine itself stood still, as a guest can

// xtop writes these. Nobody is held once the lease has lapsed.
volatile __u64 epoch, lease, relays;
volatile __u32 used;
volatile __s64 debt, earned[SLOTS];

// It reads these.
volatile __u32 starved;
volatile __s64 paused; // in its epoch, with the holds that are under way
volatile __u64 paused_epoch;

__s64 released; // the holds that have ended
__u64 released_epoch, looked_at;
__u32 next_core;

struct account {
    __u64 epoch;
    __s64 settled; // held and credited
    __u64 held_at, slept_at;
    __s64 waited;     // for a core, since it last ran
    __s64 creditable; // what is left of its last wait
    __u64 woken_in;   // which relay
    __u32 waker, runs, queued;
    __s32 cpu;
} accounts[SLOTS];

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, SLOTS);
    __type(key, __u32);
    __type(value, __u32);
} slots SEC(".maps");

struct look {
    struct bpf_timer timer;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct look);
} looks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} interrupted SEC(".maps");

static __always_inline __u64 bounded(__u64 slot) {
    asm volatile("" : "+r"(slot));
    return slot % SLOTS;
}

static __always_inline struct account *account_at(__u64 slot) {
    struct account *a = &accounts[bounded(slot)];
    if (a->epoch != epoch) {
        a->epoch = epoch;
        a->settled = a->creditable = 0;
        a->held_at = a->held_at ? bpf_ktime_get_ns() : 0;
    }
    return a;
}

static __always_inline long slot_of(__u32 tid) {
    const __u32 *slot = bpf_map_lookup_elem(&slots, &tid);
    return slot ? (long)*slot : -1;
}

static __always_inline __s64 settled(__u64 slot) { return account_at(slot)->settled + earned[bounded(slot)]; }

// A thread gets what its waker had settled, but no more than it has waited.
static __always_inline void take_credit(__u64 slot, struct account *a) {
    __s64 credit = settled(a->waker) - settled(slot);
    credit = credit < a->creditable ? credit : a->creditable;
    if (credit > 0) {
        a->settled += credit;
        a->creditable -= credit;
    }
}

static __always_inline __s64 owed(__u64 slot, __u64 now) {
    struct account *a = account_at(slot);
    if (a->creditable && a->woken_in != relays) { // what the waker had earned by then is known only now
        take_credit(slot, a);
        a->creditable = 0;
    }
    return epoch && now < lease ? debt - settled(slot) : 0;
}

static __always_inline __s64 overdue(__u64 slot, const struct account *a, __u64 now) {
    __s64 left = owed(slot, now);
    return (__s64)(now - a->held_at) - (left > 0 ? left : 0);
}

// NOLINTBEGIN(misc-unused-parameters): the kernel sets the signatures
SEC("struct_ops/select_cpu")
__s32 BPF_PROG(select_cpu, struct task_struct *task, __s32 cpu, __u64 flags) {
    bool is_idle = false;
    return scx_bpf_select_cpu_dfl(task, cpu, flags, &is_idle); // the default would also skip enqueue
}

SEC("struct_ops/enqueue")
void BPF_PROG(enqueue, struct task_struct *task, __u64 flags) {
    __u64 queue = SHARED, now = bpf_ktime_get_ns();
    __s32 cpu = scx_bpf_task_cpu(task);
    long slot = slot_of(task->pid);
    if (slot >= 0) {
        bool holds = owed(slot, now) > LEAST_HOLD;
        struct account *a = account_at(slot);
        a->cpu = cpu;
        a->held_at = holds ? now : 0;
        a->queued = !holds;
        queue = holds ? slot : SHARED;
    }
    scx_bpf_dsq_insert(task, queue, SLICE, flags);
    __s32 idle = flags & ENQUEUED_AGAIN && queue == SHARED ? scx_bpf_pick_idle_cpu(task->cpus_ptr, 0) : -1;
    scx_bpf_kick_cpu(idle >= 0 ? idle : cpu, 0);
}

// A thread that the normal scheduler preempts would wait for that very core, though others are idle, and without paying.
SEC("struct_ops/cpu_release")
void BPF_PROG(cpu_release, __s32 cpu, void *why) { scx_bpf_reenqueue_local(); }

struct search {
    __u64 now;
    __s64 gap, holding; // of a look
    bool found;
};

static long release(__u64 slot, struct search *s) {
    struct account *a = account_at(slot);
    __s64 held = (__s64)(s->now - a->held_at);
    if (!a->held_at || overdue(slot, a, s->now) < 0 || !scx_bpf_dsq_move_to_local(slot)) {
        return 0;
    }
    a->held_at = 0;
    a->queued = 1;
    a->settled += held;
    if (released_epoch != epoch) {
        released_epoch = epoch;
        released = 0;
    }
    __sync_fetch_and_add(&released, held);
    s->found = true;
    return 1;
}

SEC("struct_ops/dispatch")
void BPF_PROG(dispatch, __s32 cpu, struct task_struct *previous) {
    struct search s = {.now = bpf_ktime_get_ns()};
    bpf_loop(used, release, &s, 0);
    if (!s.found) {
        scx_bpf_dsq_move_to_local(SHARED);
    }
}

SEC("struct_ops/running")
void BPF_PROG(running, struct task_struct *task) {
    long slot = slot_of(task->pid);
    if (slot >= 0) {
        struct account *a = account_at(slot);
        a->cpu = scx_bpf_task_cpu(task);
        a->runs = 1;
        a->waited = 0;
        a->held_at = a->queued = 0;
    }
}

SEC("struct_ops/stopping")
void BPF_PROG(stopping, struct task_struct *task, bool runnable) {
    long slot = slot_of(task->pid);
    if (slot >= 0) {
        struct account *a = account_at(slot);
        a->runs = 0;
        a->queued = runnable;
    }
}

SEC("struct_ops/quiescent")
void BPF_PROG(quiescent, struct task_struct *task, __u64 flags) {
    long slot = slot_of(task->pid);
    if (slot >= 0) {
        struct account *a = account_at(slot);
        a->held_at = a->queued = 0;
        a->slept_at = bpf_ktime_get_ns();
    }
}

// Every thread of the normal scheduler comes before these, so a busy one can keep them waiting for good.
static long look_at(__u64 slot, struct search *s) {
    struct account *a = account_at(slot);
    __u64 held_at = a->held_at;
    bool late = held_at && overdue(slot, a, s->now) >= 0;
    if (held_at && held_at < s->now) {
        s->holding += (__s64)(s->now - held_at);
    }
    if (late || (a->runs && owed(slot, s->now) > LEAST_HOLD)) {
        scx_bpf_kick_cpu(a->cpu, KICK_PREEMPT);
    }
    a->waited = late || a->queued ? a->waited + s->gap : 0;
    if (a->waited > s->gap) { // its own core is taken
        scx_bpf_kick_cpu((__s32)(next_core++ % scx_bpf_nr_cpu_ids()), KICK_IDLE);
    }
    if (a->waited > STARVED_AFTER) {
        starved = 1;
    }
    return 0;
}

static int look(void *map, __u32 *key, struct look *l) {
    struct search s = {.now = bpf_ktime_get_ns()};
    __u64 in_epoch = epoch;
    s.gap = (__s64)(s.now - looked_at < LONGEST_LOOK ? s.now - looked_at : LONGEST_LOOK);
    s.holding = released_epoch == in_epoch ? released : 0;
    looked_at = s.now;
    bpf_loop(used, look_at, &s, 0);
    paused = s.holding;
    paused_epoch = in_epoch;
    bpf_timer_start(&l->timer, s.now < lease ? LOOK_EVERY : 20 * LOOK_EVERY, 0);
    return 0;
}

SEC("struct_ops.s/init")
__s32 BPF_PROG(init) {
    const __u32 key = 0;
    struct look *l = bpf_map_lookup_elem(&looks, &key);
    if (!l) {
        return -1;
    }
    for (__u64 queue = 0; queue <= SHARED; queue++) {
        __s32 error = scx_bpf_create_dsq(queue, -1);
        if (error) {
            return error;
        }
    }
    bpf_timer_init(&l->timer, &looks, MONOTONIC);
    bpf_timer_set_callback(&l->timer, look);
    return (__s32)bpf_timer_start(&l->timer, LOOK_EVERY, 0);
}

// The kernel's watchdog unloads the scheduler if a thread waits for 3 s, as when xtop is suspended and cannot back out.
SEC(".struct_ops.link")
struct sched_ext_ops scheduler = {
    .select_cpu = (void *)select_cpu,
    .enqueue = (void *)enqueue,
    .dispatch = (void *)dispatch,
    .running = (void *)running,
    .stopping = (void *)stopping,
    .quiescent = (void *)quiescent,
    .cpu_release = (void *)cpu_release,
    .init = (void *)init,
    .flags = OPS_SWITCH_PARTIAL | OPS_ENQ_LAST,
    .timeout_ms = 3000,
    .name = "xtop_causal",
};

static __always_inline __u32 *interruption(void) {
    const __u32 key = 0;
    return bpf_map_lookup_elem(&interrupted, &key);
}

// A timer or a device that wakes a thread while a member happens to run is not that member.
SEC("raw_tp")
int enter_interrupt(void *ctx) {
    __u32 *flag = interruption();
    return flag ? (*flag = 1, 0) : 0;
}

SEC("raw_tp")
int leave_interrupt(void *ctx) {
    __u32 *flag = interruption();
    return flag ? (*flag = 0, 0) : 0;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(waking, struct task_struct *task) {
    long slot = slot_of(task->pid);
    const __u32 *flag = interruption();
    long waker = slot >= 0 && flag && !*flag ? slot_of((__u32)bpf_get_current_pid_tgid()) : -1;
    if (waker >= 0) {
        struct account *a = account_at(slot);
        a->waker = waker;
        a->woken_in = relays;
        a->creditable = (__s64)(bpf_ktime_get_ns() - a->slept_at);
        take_credit(slot, a);
    }
    return 0;
}
// NOLINTEND(misc-unused-parameters)
