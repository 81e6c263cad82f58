// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The helpers that describe the thread and the hit, and the clocks.
#pragma once

#include "base.h"

OUTLINE u64 ask_pid_tgid(void) {
    u64 pid = SYSCALL(getpid);
    u64 both = pid << 32 | SYSCALL(gettid);
    THREAD->pid_tgid = both;
    return both;
}

u64 get_current_pid_tgid(void) {
    u64 known = THREAD->pid_tgid;
    return likely(known) ? known : ask_pid_tgid();
}

u64 get_current_uid_gid(void) {
    u64 gid = SYSCALL(getgid);
    return gid << 32 | SYSCALL(getuid);
}

s64 get_current_comm(u8 *to, u32 size) {
    enum { PR_GET_NAME = 16 };
    u64 name[2] = {};
    SYSCALL(prctl, PR_GET_NAME, (u64)name);
    zero(to, size);
    if (size > 0) {
        copy(to, (u8 *)name, min(size - 1, sizeof name));
    }
    return 0;
}

// Reading through the segment would fault in a program that has no thread-local storage.
u64 thread_pointer(void) {
    enum { ARCH_GET_FS = 0x1003, PR_GET_TID_ADDRESS = 40, TID_IN_PTHREAD = 0xd0 };
    u64 base = 0;
    if (PARAMETER(has_segments)) {
        SYSCALL(arch_prctl, ARCH_GET_FS, (u64)&base);
    } else if (!SYSCALL(prctl, PR_GET_TID_ADDRESS, (u64)&base) && base) {
        base -= TID_IN_PTHREAD;
    }
    return base;
}

u64 get_attach_cookie(void) { return THREAD->cookie; }
u64 get_func_ip(void) { return THREAD->func_ip; }

OUTLINE void ask_time(u64 clock) { SYSCALL(clock_gettime, clock, (u64)THREAD->time); }

INLINE u64 now(u64 clock) {
    u64 vdso = PARAMETER(clock);
    if (likely(vdso)) {
        call_native(clock, THREAD->time, vdso);
    } else {
        ask_time(clock);
    }
    const s64 *time = THREAD->time;
    return time[0] * 1000000000 + time[1];
}

enum { CLOCK_MONOTONIC = 1, CLOCK_MONOTONIC_COARSE = 6, CLOCK_BOOTTIME = 7 };

u64 ktime_get_ns(void) { return now(CLOCK_MONOTONIC) - PARAMETER(clock_lead); }
u64 ktime_get_coarse_ns(void) { return now(CLOCK_MONOTONIC_COARSE) - PARAMETER(clock_lead); }
u64 ktime_get_boot_ns(void) { return now(CLOCK_BOOTTIME); }

// A signal cuts the sleep short, and the program sees no error.
u64 sleep(u64 nanoseconds) {
    enum { LONGEST = 10000000 };
    const u64 span[2] = {0, min(nanoseconds, LONGEST)};
    SYSCALL(clock_nanosleep, CLOCK_MONOTONIC, 0, (u64)span);
    return 0;
}

u64 core(void) {
    u64 number = 0;
    SYSCALL(getcpu, (u64)&number);
    return number;
}

// A counter, scrambled. The thread's id keeps a forked child from repeating its parent.
u64 get_prandom_u32(void) {
    u64 id = get_current_pid_tgid();
    u64 state = THREAD->random;
    if (unlikely(!state)) {
        state = mix(0, ktime_get_ns());
    }
    THREAD->random = state + 0xd1b54a32d192ed03;
    return mix(mix(mix(state, 0), id), 0) >> 32;
}
