// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Which processes belong to the job. Every object that includes this has a table of its own.
#ifndef XTOP_JOB_H
#define XTOP_JOB_H

#include "task.h"

#define YOUNG_SAMPLES 8

struct member {
    __u64 born;
    __u64 first_program;
    __u64 program;
    __u32 parent;
    __u32 samples; // of this program, up to YOUNG_SAMPLES
};

_Static_assert(sizeof(struct member) == 32, "member in records.go");

// The job's processes, by pid. The loader adds those that exist, and removes those that have ended.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, __u32);
    __type(value, struct member);
} members SEC(".maps");

struct {
    __u64 samples;
    __u64 children;
} lost = {};

__u64 forks = 0; // while it stands still, the loader need not read the table

SEC("raw_tracepoint/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx) {
    __u64 child = ctx->args[1];
    if (kernel_u64(child + offsets.group_leader) != child) {
        return 0;
    }
    __u32 pid = thread_id(child);
    __u32 parent = process_id(ctx->args[0]);
    if (!bpf_map_lookup_elem(&members, &parent)) {
        bpf_map_delete_elem(&members, &pid); // a stranger may have been given a member's pid
        return 0;
    }
    __u64 program = kernel_u64(child + offsets.self_exec_id);
    struct member member = {.born = bpf_ktime_get_ns(), .first_program = program, .program = program, .parent = parent};
    if (bpf_map_update_elem(&members, &pid, &member, BPF_ANY)) {
        __sync_fetch_and_add(&lost.children, 1);
    }
    __sync_fetch_and_add(&forks, 1);
    return 0;
}

// member_of returns the job's record of the process of a task, or NULL.
static __always_inline struct member *member_of(__u64 task) {
    __u32 pid = process_id(task);
    return bpf_map_lookup_elem(&members, &pid);
}

// current_member is member_of for the running task, and cheaper.
static __always_inline struct member *current_member(void) {
    __u32 pid = current_process_id();
    return bpf_map_lookup_elem(&members, &pid);
}

#endif
