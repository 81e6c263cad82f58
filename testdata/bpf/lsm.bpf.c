// SPDX-License-Identifier: MIT OR GPL-2.0
// Denies all that passes one of the kernel's security hooks.

#include <linux/bpf.h>
#include <linux/errno.h>

#include <bpf/bpf_helpers.h>

#ifndef HOOK
#define HOOK "file_open"
#endif

SEC("lsm/" HOOK) int deny(void *args __attribute__((unused))) { return -EPERM; }

char LICENSE[] SEC("license") = "Dual MIT/GPL";
