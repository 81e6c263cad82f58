// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Patches the C library's sysconf in a running process, so that it reports another number of processors. Its other
// questions get the real function's answers.
//
//     xtop probe --override patch_function.bpf.o --set processors=4 48213
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

enum { SC_NPROCESSORS_CONF = 83, SC_NPROCESSORS_ONLN = 84 };

const volatile long processors = 1;

SEC("uprobe/libc:sysconf")
int count_processors(void *ctx) {
    __u64 question;
    bpf_get_func_arg(ctx, 0, &question);
    if ((int)question == SC_NPROCESSORS_CONF || (int)question == SC_NPROCESSORS_ONLN) {
        bpf_override_return(ctx, processors);
    }
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
