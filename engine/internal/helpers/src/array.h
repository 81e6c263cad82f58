// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "base.h"

enum { BPF_ANY, BPF_NOEXIST, BPF_EXIST };

#define HANDLE __attribute__((unused)) u64 handle

INLINE u8 *array_value(u64 index) {
    u8 *value = MAP + index * STRIDE;
    return SLOT_STRIDE ? value + THREAD->slot * SLOT_STRIDE : value;
}

u8 *array_lookup(HANDLE, const u32 *key) {
    u64 index = LOAD(*key);
    return likely(index < MAX_ENTRIES) ? array_value(index) : 0;
}

s64 array_update(HANDLE, const u32 *key, const u8 *value, u64 flags) {
    u64 index = LOAD(*key);
    if (flags > BPF_EXIST) {
        return -EINVAL;
    }
    if (index >= MAX_ENTRIES) {
        return -E2BIG;
    }
    if (flags == BPF_NOEXIST) {
        return -EEXIST;
    }
    copy(array_value(index), value, VALUE_SIZE);
    return 0;
}

s64 array_delete(void) { return -EINVAL; }
