// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Fails one write in a hundred, to see how a job copes.
//
//     xtop probe --override fail_writes.bpf.o --set error=28 -- ./server
#include <linux/bpf.h>
#include <linux/errno.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop_policy.h"

const volatile __u64 one_in = 100;
const volatile int error = EIO;

__u64 writes, failed;

XTOP_ON_WRITE() {
    if ((__sync_fetch_and_add(&writes, 1) + 1) % one_in != 0) {
        return 0;
    }
    __sync_fetch_and_add(&failed, 1);
    return -error;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
