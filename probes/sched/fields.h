// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef XTOP_SCHED_FIELDS_H
#define XTOP_SCHED_FIELDS_H

#include "../internal/capture/capture.h"

#define MISSING 0xffffffffU

// In the order of kernelFields in kernel_linux.go.
const volatile struct {
    __u32 state;
    __u32 tgid;
    __u32 comm;
    __u32 cfs_rq;
    __u32 throttle_count;
    __u32 stack;
    __u32 pid_links;
    __u32 pid_tasks;
    __u32 pid_tree;
    __u32 node_slots;
} fields = {};

#endif
