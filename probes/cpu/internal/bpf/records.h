// The records that the program puts in the ring, and the maps that hold them. records.go has the same layouts.
//
// A sample is sent as pieces of stack, then Python frames, then the sample itself, all with one head. Those of
// different CPUs interleave.
#ifndef XTOP_RECORDS_H
#define XTOP_RECORDS_H

#include "task.h"

#define MAX_KERNEL_FRAMES 64

enum kind { KIND_SAMPLE = 1, KIND_PIECE, KIND_PYTHON };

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
    __u64 pc;
    __u64 regs[16]; // by DWARF number
    __u64 kernel_frames;
    __u64 kernel[MAX_KERNEL_FRAMES];
};

_Static_assert(sizeof(struct piece) == 32, "piece in records.go");
_Static_assert(sizeof(struct sample) == 720, "sample in records.go");

struct scratch {
    struct sample sample;
    __u64 overflowed;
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

#endif
