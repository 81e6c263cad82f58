// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Reads the registers of a thread that is asleep. /proc shows only two of them, and code with frame pointers needs more.
#ifndef XTOP_SCHED_REGISTERS_H
#define XTOP_SCHED_REGISTERS_H

#include "fields.h"

// The kernel's tree of pids is an xarray: a node is marked in its pointer's low bits, and starts with its shift.
#define NODE_MARK 2
#define NODE_SLOTS 64
#define MAX_TREE_DEPTH 5

__u64 sleeper_registers[REGISTER_WORDS] = {};

// task_with_id returns the task that xtop's namespace knows by an id, or 0. own is one of xtop's tasks.
static __always_inline __u64 task_with_id(__u64 own, __u64 tid) {
    __u64 own_pid = kernel_u64(own + offsets.thread_pid);
    __u64 namespace = kernel_u64(own_pid + offsets.pid_numbers + (16ULL * kernel_u32(own_pid + offsets.pid_level)) + 8);
    __u64 entry = kernel_u64(namespace + fields.pid_tree);
    for (int i = 0; i < MAX_TREE_DEPTH && (entry & 3) == NODE_MARK; i++) {
        __u64 node = entry - NODE_MARK;
        entry = kernel_u64(node + fields.node_slots + (8 * ((tid >> (kernel_u32(node) & 63)) % NODE_SLOTS)));
    }
    __u64 task = kernel_u64(entry + fields.pid_tasks) - fields.pid_links;
    return (__u64)thread_id(task) == tid ? task : 0;
}

// The reader runs this itself, with a thread's id. It returns 1 if it has filled sleeper_registers.
SEC("raw_tracepoint/none")
int read_sleeper(struct bpf_raw_tracepoint_args *ctx) {
    if (fields.pid_tree == MISSING || fields.node_slots == MISSING) {
        return 0;
    }
    __u64 own = bpf_get_current_task();
    __u64 task = task_with_id(own, ctx->args[0]);
    // Registers lie at the same place in every kernel stack.
    __u64 regs = (__u64)bpf_task_pt_regs(bpf_get_current_task_btf());
    __u64 place = kernel_u64((__u64)&regs) - kernel_u64(own + fields.stack); // read back as a number, for the verifier
    read_registers(sleeper_registers, kernel_u64(task + fields.stack) + place);
    return task && PROGRAM_COUNTER(sleeper_registers);
}

#endif
