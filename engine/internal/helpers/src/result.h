// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The helpers that read a call's arguments and result, and those that ask for another result.
#pragma once

#include "base.h"

s64 override_return(__attribute__((unused)) void *context, u64 value) {
    THREAD->result = value;
    THREAD->overrides = 1;
    return 0;
}

s64 set_retval(int value) {
    THREAD->result = (u64)(s64)value;
    THREAD->overrides = 1;
    return 0;
}

// A system call's context has the arguments, or the result, after two words. Any other context is the registers.
enum { ARGUMENTS = 6, EVENT_HEADER = 2 };

INLINE u64 value_in(const u64 *context, u64 index_in_event, u64 register_index) {
    int is_event = PARAMETER(context_size) == (EVENT_HEADER + ARGUMENTS) * sizeof(u64);
    return context[is_event ? EVENT_HEADER + index_in_event : register_index];
}

s64 get_func_arg(const u64 *context, u32 n, u64 *value) {
    if (n >= ARGUMENTS) {
        *value = 0;
        return -EINVAL;
    }
    *value = value_in(context, n, PARAMETER(argument_indexes) >> n * 8 & 0xff);
    return 0;
}

s64 get_func_ret(const u64 *context, u64 *value) {
    *value = value_in(context, 0, PARAMETER(result_index));
    return 0;
}

u64 get_retval(void) { return value_in((const u64 *)THREAD->context, 0, PARAMETER(result_index)); }
