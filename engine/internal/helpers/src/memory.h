// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Reads of addresses that may be bad. The kernel does them, so they fail where a load would fault.
#pragma once

#include "thread.h"

#define PAGE 4096

// Returns how many bytes could be read. The thread names itself, since its process's first thread may have ended.
OUTLINE u64 read_some(u8 *to, u64 size, u64 from) {
    const u64 local[2] = {(u64)to, size};
    const u64 remote[2] = {from, size};
    u64 thread = (u32)get_current_pid_tgid();
    u64 got = SYSCALL(process_vm_readv, thread, (u64)local, 1, (u64)remote, 1, 0);
    return got <= size ? got : 0;
}

__attribute__((noinline)) s64 probe_read_user(u8 *to, u32 size, u64 from) {
    if (size == 0 || read_some(to, size, from) == size) {
        return 0;
    }
    zero(to, size);
    return -EFAULT;
}

// libbpf's headers read registers this way, for the arguments of a USDT marker among others.
s64 probe_read_kernel(u8 *to, u32 size, u64 from) {
    u64 offset = from - THREAD->context;
    if (offset < PARAMETER(context_size) && offset + size <= PARAMETER(context_size)) {
        copy(to, (const u8 *)from, size);
        return 0;
    }
    return probe_read_user(to, size, from);
}

// It reads a page at a time, because the string may end just before one that is missing.
__attribute__((noinline)) s64 probe_read_user_str(u8 *to, u32 size, u64 from) {
    for (u64 done = 0; done < size;) {
        u64 piece = min(size - done, PAGE - (from + done) % PAGE);
        if (read_some(to + done, piece, from + done) != piece) {
            zero(to, size);
            return -EFAULT;
        }
        for (u64 end = done + piece; done < end; done++) {
            if (!to[done] || done == size - 1) {
                zero(to + done, size - done);
                return (s64)done + 1;
            }
        }
    }
    return 0;
}
