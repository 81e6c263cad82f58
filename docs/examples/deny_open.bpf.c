// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Denies opening a file, or anything in a folder.
//
//     xtop probe --override deny_open.bpf.o --set denied=/etc/hosts -- ./server
//     sudo xtop probe --lsm deny_open.bpf.o --set denied=/etc/hosts -- ./server
#include <linux/bpf.h>
#include <linux/errno.h>

#include <bpf/bpf_helpers.h>

#include "../../engine/include/xtop_policy.h"

const volatile char denied[XTOP_PATH_MAX] = "/etc/hosts";

__u64 denials;

XTOP_ON_OPEN(path, flags) {
    if (!xtop_path_within(path, denied)) {
        return 0;
    }
    __sync_fetch_and_add(&denials, 1);
    return -EACCES;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
