// The records that the program puts in the ring, and the maps that hold them. records.go has the same layouts.
//
// A sample is sent as pieces of stack, then Python frames, then the sample itself, all with one head. Those of
// different CPUs interleave.
#ifndef XTOP_RECORDS_H
#define XTOP_RECORDS_H

#include "task.h"

#define MAX_KERNEL_FRAMES 64
#define REGISTER_WORDS 34

// A probe's own records start with a __u32 kind of KIND_OWN or more.
enum kind { KIND_SAMPLE = 1, KIND_PIECE, KIND_PYTHON, KIND_OWN = 16 };

struct head {
    __u32 kind;
    __u32 cpu;
    __u64 time;
};

struct piece {
    struct head head;
    __u64 addr;
    __u64 size;
    __u8 data[];
};

enum flag { FLAG_EXECED = 1, FLAG_PYTHON_CAPTURED = 2 };

struct sample {
    struct head head;
    __u32 pid;
    __u32 tid;
    __u32 parent; // 0 unless the process was seen to start
    __u32 flags;
    __u64 born;    // tells the process from another with its pid
    __u64 program; // changes at each exec
    char name[16];
    __u64 pc;                   // 0 if the thread has no user stack
    __u64 regs[REGISTER_WORDS]; // the start of struct pt_regs
    __u64 note[8];              // the probe's own
    __u64 kernel_frames;
    __u64 kernel[MAX_KERNEL_FRAMES];
};

_Static_assert(sizeof(struct piece) == 32, "piece in records.go");
_Static_assert(sizeof(struct sample) == 928, "sample in records.go");

struct scratch {
    struct sample sample;
    __u32 overflowed;
    __u32 urgent;
    __u64 busy;
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096); // set by the loader
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct scratch);
} scratch SEC(".maps");

static __always_inline struct scratch *this_scratch(void) {
    __u32 zero = 0;
    return bpf_map_lookup_elem(&scratch, &zero);
}

// ring_flags are for submitting a record. Waking the reader costs more than a sample, so it mostly comes by on a timer.
static __always_inline __u64 ring_flags(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE) / 4 ? BPF_RB_FORCE_WAKEUP
                                                                                                      : BPF_RB_NO_WAKEUP;
}

#endif
