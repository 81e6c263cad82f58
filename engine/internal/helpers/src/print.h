// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Printing sends the format, the values and the strings that they point to. The reader puts them together.
#pragma once

#include "memory.h"
#include "ring.h"

#define MAX_VALUES 12
#define MAX_FORMAT 1024
#define MAX_STRING 256

// Followed by the format, and by MAX_STRING bytes for each string.
struct print {
    u64 pid_tgid, time;
    u32 format_size;
    u32 value_count;
    u64 strings; // a bit for each value that is one
    u64 values[MAX_VALUES];
};

INLINE int is_modifier(u8 c) { return (c >= '0' && c <= '9') || c == '+' || c == '-' || c == ' ' || c == 'l'; }

// Returns a bit for each value that %s, %pks or %pus prints.
OUTLINE u64 find_strings(const u8 *format, u64 size, u64 count) {
    u64 strings = 0;
    for (u64 at = 0, value = 0; at + 1 < size && format[at] && value < count; at++) {
        if (format[at] != '%') {
            continue;
        }
        at++;
        if (format[at] == '%') {
            continue;
        }
        while (at + 1 < size && is_modifier(format[at])) {
            at++;
        }
        int by_pointer = at + 2 < size && format[at] == 'p' && (format[at + 1] == 'k' || format[at + 1] == 'u');
        strings |= (u64)(format[by_pointer ? at + 2 : at] == 's') << value++;
    }
    return strings;
}

__attribute__((noinline)) s64 trace_vprintk(const u8 *format, u32 format_size, const u8 *values, u32 values_size) {
    if (values_size % 8 || values_size > 8 * MAX_VALUES) {
        return -EINVAL;
    }
    u64 size = min(format_size, MAX_FORMAT);
    u64 count = values_size / 8;
    u64 strings = find_strings(format, size, count);
    u64 total = sizeof(struct print) + size;
    for (u64 i = 0; i < count; i++) {
        total += (strings >> i & 1) * MAX_STRING;
    }
    struct print *print = (struct print *)reserve(total);
    if (!print) {
        return -EBUSY;
    }
    print->pid_tgid = get_current_pid_tgid();
    print->time = ktime_get_ns();
    print->format_size = size;
    print->value_count = count;
    print->strings = strings;
    copy((u8 *)print->values, values, values_size);
    copy((u8 *)(print + 1), format, size);
    u8 *text = (u8 *)(print + 1) + size;
    for (u64 i = 0; i < count; i++) {
        if (strings >> i & 1) {
            probe_read_user_str(text, MAX_STRING, ((const any64 *)values)[i]);
            text += MAX_STRING;
        }
    }
    ringbuf_submit((u8 *)print);
    return 0;
}

s64 trace_printk(const u8 *format, u32 format_size, u64 first, u64 second, u64 third) {
    const u64 values[] = {first, second, third};
    return trace_vprintk(format, format_size, (const u8 *)values, sizeof values);
}
