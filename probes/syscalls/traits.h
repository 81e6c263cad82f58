// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What the arguments and the result of a system call mean. traits.go fills the table.
#ifndef XTOP_TRAITS_H
#define XTOP_TRAITS_H

#include <linux/types.h>

#include <bpf/bpf_helpers.h>

enum trait {
    FD_FIRST = 1 << 0,
    MAPS_FILE = 1 << 1,
    CONNECTS = 1 << 2, // the descriptor has a name only afterwards
    RETURNS_FD = 1 << 3,
    RETURNS_BYTES = 1 << 4,
    PATH_FIRST = 1 << 5,
    PATH_SECOND = 1 << 6,
    REQUEST_SECOND = 1 << 7,
    FUTEX_SECOND = 1 << 8,
    EXECUTES = 1 << 9,
    NEVER_RETURNS = 1 << 10,
    NEVER_FAILS = 1 << 11,
    FREES_FIRST = 1 << 12, // the descriptor will mean something else
    FREES_SECOND = 1 << 13,
};

#define CALLS 512
#define COMPAT 1024 // added to the numbers of a 32-bit program
#define MAP_ANONYMOUS 0x20
#define FUTEX_COMMAND 0x7f

__u16 traits[CALLS] SEC(".data.traits") = {};

static __always_inline __u16 op_of(__u64 number, int compat) { return (number < CALLS ? number : CALLS) + (compat ? COMPAT : 0); }

static __always_inline __u16 traits_of(__u64 op) {
    asm volatile("" : "+r"(op)); // keeps the check below, which the verifier needs
    return op < CALLS ? traits[op] : 0;
}

static __always_inline __u32 request_of(__u16 is, __u64 second) {
    if (is & FUTEX_SECOND) {
        return second & FUTEX_COMMAND;
    }
    return is & REQUEST_SECOND ? second : 0;
}

#define EINTR 4
#define FIRST_RESTART 512
#define LAST_RESTART 516
#define MAX_ERRNO 4095

// error_of gives the errno of a result, or 0. A call that a signal cut short counts as failed even if it is restarted.
static __always_inline __u32 error_of(__u16 is, __u64 result) {
    __u64 error = -result;
    if (error > MAX_ERRNO || is & NEVER_FAILS) {
        return 0;
    }
    return error >= FIRST_RESTART && error <= LAST_RESTART ? EINTR : error;
}

#endif
