// Reading the kernel's task structures.
#ifndef XTOP_TASK_H
#define XTOP_TASK_H

#include <linux/bpf.h>
#include <linux/types.h>

#include <bpf/bpf_helpers.h>

#include "../../../engine/include/registers.h"

#define MAX_NAMESPACE_DEPTH 32

// Set by the loader from the running kernel's BTF; kernelFields in object_linux.go names them in this order.
const volatile struct {
    __u32 group_leader;
    __u32 thread_pid;
    __u32 mm;
    __u32 self_exec_id;
    __u32 sas_ss_sp;
    __u32 sas_ss_size;
    __u32 thread_pointer;
    __u32 clear_child_tid;
    __u32 start_stack;
    __u32 pid_level;
    __u32 pid_numbers;
    __u32 namespace_inode;
} offsets = {};

// The inode of xtop's pid namespace. Every pid here is as that namespace numbers it.
const volatile __u32 own_namespace = 0;

// The helpers zero what they cannot read, so these give 0 on failure.
static __always_inline __u64 kernel_u64(__u64 addr) {
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)addr);
    return value;
}

static __always_inline __u32 kernel_u32(__u64 addr) {
    __u32 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)addr);
    return value;
}

static __always_inline __u64 user_u64(__u64 addr) {
    __u64 value;
    bpf_probe_read_user(&value, sizeof value, (void *)addr);
    return value;
}

// thread_id returns the id of a task, or 0 when it is outside xtop's namespace and those nested in it.
// Like the other global functions, it is verified once however often it is called.
__noinline int thread_id(__u64 task) {
    __u64 pid = kernel_u64(task + offsets.thread_pid);
    __u64 number = pid + offsets.pid_numbers; // struct upid { int nr; struct pid_namespace *ns; }
    __u64 last = number + (16ULL * kernel_u32(pid + offsets.pid_level));
    for (int i = 0; i <= MAX_NAMESPACE_DEPTH && number <= last; i++, number += 16) {
        if (kernel_u32(kernel_u64(number + 8) + offsets.namespace_inode) == own_namespace) {
            return (int)kernel_u32(number);
        }
    }
    return 0;
}

static __always_inline __u32 process_id(__u64 task) { return thread_id(kernel_u64(task + offsets.group_leader)); }

// The kernel's helper gives the numbers of the first namespace, which are xtop's unless it is in a container.
#define FIRST_NAMESPACE 0xEFFFFFFCU

static __always_inline __u32 current_process_id(void) {
    return own_namespace == FIRST_NAMESPACE ? bpf_get_current_pid_tgid() >> 32 : process_id(bpf_get_current_task());
}

static __always_inline __u32 current_thread_id(void) {
    return own_namespace == FIRST_NAMESPACE ? (__u32)bpf_get_current_pid_tgid() : (__u32)thread_id(bpf_get_current_task());
}

#endif
