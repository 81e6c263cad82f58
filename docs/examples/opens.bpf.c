// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Prints the files that a job opens, from a hook on the system call.
//
//     xtop probe opens.bpf.o -- make
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

// What the kernel's tracepoints on the entries of system calls give.
struct enter_context {
    __u64 common;
    long number;
    unsigned long args[6];
};

SEC("tracepoint/syscalls/sys_enter_openat")
int on_open(struct enter_context *ctx) {
    char path[200];
    if (bpf_probe_read_user_str(path, sizeof path, (const char *)ctx->args[1]) > 0) {
        bpf_printk("%d opens %s", bpf_get_current_pid_tgid() >> 32, path);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
