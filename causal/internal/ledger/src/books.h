// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The maps that the job's threads share with xtop. books.go has the same layouts.
//
// A window is one experiment or one baseline. Its number is its epoch, and times in it count from its start.
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../../../engine/include/registers.h"
#include "../../../../engine/include/xtop.h"

#define PY_READ(dst, size, addr) bpf_probe_read_user(dst, size, (void *)(addr))
#include "../../../../internal/python/walk.h"

#define WINDOWS 4 // xtop prepares one while late threads may still write to the last
#define FUNCTIONS 16
#define CORES 512
#define RANGES 32
#define CALLS 640 // by number, and from 512 on the stubs of traits.go

#define MAP(name, kind, entries, key_type, value_type)                                                                 \
    struct {                                                                                                           \
        __uint(type, BPF_MAP_TYPE_##kind);                                                                             \
        __uint(max_entries, entries);                                                                                  \
        __type(key, key_type);                                                                                         \
        __type(value, value_type);                                                                                     \
    } name SEC(".maps")

// The epoch is 0 between windows. Nothing is owed after the deadline, whatever has become of xtop. The spell changes
// when hooks have been out. stops.h explains the last.
enum { EPOCH, DEADLINE, SPELL, STOPPING, SWITCHES };
MAP(switches, ARRAY, SWITCHES, __u32, __u64);

enum region { NO_REGION, IN_FUNCTION, AT_ADDRESSES, IN_PYTHON, WAITS_IN_FUNCTION, WAITS_OF_CLASS, KERNELS };

struct plan {
    __u64 start;
    __u32 speedup; // of 1,024
    __u32 region;
    __u32 which; // the function's number, the class of waits, or how many Python frames count (0 for all)
    __u16 pauses;
    __u16 survey;
    __s64 refund; // of the debt: what threads seemed to earn while a scheduler kept them from running
};
MAP(plans, ARRAY, WINDOWS, __u32, struct plan);

enum channel { BY_FUTEX, BY_WRITE, BY_READ, CHANNELS };
enum wait_class { LOCK_WAITS, DISK_WAITS, SLEEPS, WAIT_CLASSES };

// A meter is a sum that may be growing: the low bits count the terms that are still open. See read_meter.
#define OPEN_BITS 14
#define OPEN_MASK ((1 << OPEN_BITS) - 1)

struct window {
    __u64 debt; // a meter
    __u64 apart_from_visits[7];
    __u64 visits, departures;
    __u64 in_flight; // a meter of the time from arrivals to departures
    __s64 visited, visited_real, last_event;
    __u64 apart_from_wakes[2];
    struct wake {
        __s64 at, settled;
    } wakes[CHANNELS];
    __u64 woken_inside, woken_outside; // waits for a file that a member's write ended, and that none did
    __u64 waited[WAIT_CLASSES];
};
MAP(windows, ARRAY, WINDOWS, __u32, struct window);

// The time on a core that does not count. A thread that waits for the core meanwhile owes nothing for it.
struct core {
    __u64 removed; // a meter
    __u64 visitor;
    __u64 apart[14];
};
struct cores {
    struct core of[CORES];
};
MAP(cores, ARRAY, WINDOWS, __u32, struct cores);

#define CLOSED (-1)
#define NO_CORE 0xffff

// A thread's virtual time is the real time less what it has settled.
struct thread {
    __u64 epoch, busy;
    __s64 settled; // earned, paused and credited
    __s64 earned, paused;
    __s64 opened; // when it began to earn, or CLOSED
    __s64 core_checked, core_removed;
    __u64 call_began; // on the machine's clock; 0 outside a call that may wait
    __u64 sync_began;
    __s64 sync_settled;       // by then
    __u64 futex, futex_value; // the word that its call waits on, or 0, and what that holds meanwhile
    __u32 call_traits;
    __u16 core, earns_on;
    __u8 sampled;  // the ticks put it in the region
    __u8 masks;    // it waits with a signal mask of its own
    __u8 launches; // GPU work
    __u8 syncing;
    __u32 spell;
    // See samples.h: the segments that have had a tick, those whose last was in the region, and where the last of all was.
    __u64 segments_ticked, segments_in_region;
    __u32 segment, last_in_region;
    __u64 calling;                     // see stops.h
    __u64 hits, hits_in_region, ticks; // ever
    __u64 objected;                    // to ticks, on the machine's clock
    __u64 outermost[FUNCTIONS]; // the call of each hooked function that it is in
    __u64 calls[FUNCTIONS];
};
MAP(threads, LRU_HASH, 8192, __u64, struct thread);

// The threads that may have a clock running, and with thread 0 their processes. Only xtop writes it.
MAP(clocked, LRU_HASH, 2048, __u64, __u8);

// When a process last set a handler of its own for ticks.
MAP(claims, LRU_HASH, 1024, __u32, __u64);

// Where a sampled region lies in a process: ranges of code, or Python's code objects.
struct place {
    struct py_layout python;
    __u64 count;
    struct {
        __u64 start, end;
    } ranges[RANGES];
};
MAP(places, LRU_HASH, 1024, __u32, struct place);

enum trait {
    WAKES = 1 << 0,
    AWAITS = 1 << 1, // another thread
    ON_FILE = 1 << 2,
    FUTEX = 1 << 3,
    POLLS = 1 << 4,
    SLEEPING = 1 << 5,
    DISK = 1 << 6,
    READS = 1 << 7,
    OPENS = 1 << 8,
    CLOSES = 1 << 9,
    EXITS = 1 << 10,
    YIELDS = 1 << 11,
    MASKS = 1 << 12, // always, or if the argument numbered in the next bits is not null
    MASK_SHIFT = 13,
    TICKS = 1 << 16,
    LOCKED = 1 << 17,
    BLOCKS = 1 << 18, // signals
    EXECUTES = 1 << 19,
    UNTIMED = TICKS | BLOCKS | EXECUTES,
    UMTX = 1 << 20,
    GIVES_ERRNO = 1 << 21,
};

struct call {
    __u64 traits, count;
};
MAP(calls, ARRAY, CALLS, __u32, struct call);

struct call_context {
    __u64 unused;
    __s64 number;
    __s64 arguments[6]; // after the call, the first is its result
};

// The descriptors that are files on a disk, as process << 32 | descriptor.
MAP(files, LRU_HASH, 16384, __u64, __u8);

// The work that a process has given its GPU, as one queue with a virtual time of its own.
struct queue {
    __u64 epoch;
    __u64 ends; // on the machine's clock
    __s64 settled;
    __s64 unowed; // what it has earned and the debt still lacks
};
MAP(queues, LRU_HASH, 256, __u32, struct queue);

struct handle {
    __u64 address;
    __u32 process;
    __u32 is_graph;
};
MAP(launched, LRU_HASH, 16384, struct handle, __u64);

struct work {
    __s64 run, in_region;
    __u64 visits; // what a launch counts as: see count_visit
};
MAP(works, LRU_HASH, 16384, struct handle, struct work);
