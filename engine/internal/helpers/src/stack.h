// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Stacks by frame pointers, as the kernel takes them, and whole samples for an unwinder.
#pragma once

#include "memory.h"
#include "ring.h"

#define REGISTER_COUNT PARAMETER(register_count)
#define IP PARAMETER(ip_index)
#define SP PARAMETER(sp_index)

enum { SKIP = 0xff, USER_STACK = 1 << 8, FAST_STACK_CMP = 1 << 9, REUSE_STACKID = 1 << 10 };

INLINE const u64 *registers_of(const u64 *context) {
    return PARAMETER(context_size) == 8 * REGISTER_COUNT ? context : (const u64 *)THREAD->registers;
}

// Fills the thread's frames, and returns how many there are after those that the flags skip.
OUTLINE u64 walk(const u64 *context, u64 flags, u64 most) {
    const u64 *registers = registers_of(context);
    if (!registers || !(flags & USER_STACK)) {
        return 0;
    }
    u64 skip = flags & SKIP;
    u64 *frames = THREAD->frames;
    u64 count = 0;
    most = min(skip + most, MAX_FRAMES);
    frames[count++] = registers[IP];
    if (THREAD->frameless) {
        if (PARAMETER(link_index)) {
            frames[count++] = registers[PARAMETER(link_index)] & PARAMETER(address_mask);
        } else if (read_some((u8 *)&frames[count], 8, registers[SP]) == 8) {
            count++;
        }
    }
    u64 floor = registers[SP];
    for (u64 at = registers[PARAMETER(fp_index)]; count < most && at >= floor;) {
        u64 frame[2];
        if (read_some((u8 *)frame, sizeof frame, at) != sizeof frame || !frame[1]) {
            break;
        }
        frames[count++] = frame[1] & PARAMETER(address_mask);
        floor = at + sizeof frame;
        at = frame[0];
    }
    count = min(count, most);
    return count > skip ? count - skip : 0;
}

s64 get_stack(const u64 *context, u8 *to, u32 size, u64 flags) {
    zero(to, size);
    if (flags & ~(SKIP | USER_STACK) || size % 8) {
        return -EINVAL;
    }
    u64 length = 8 * walk(context, flags, size / 8);
    copy(to, (u8 *)&THREAD->frames[flags & SKIP], length);
    return (s64)length;
}

// A bucket is a hash and a stack. The hash is even until the stack is all there, and whoever has the same one may
// finish the job, so nobody waits.
s64 get_stackid(const u64 *context, HANDLE, u64 flags) {
    if (flags & ~(SKIP | USER_STACK | FAST_STACK_CMP | REUSE_STACKID)) {
        return -EINVAL;
    }
    u64 count = walk(context, flags, VALUE_SIZE / 8);
    if (!count) {
        return -EFAULT;
    }
    const u64 *frames = &THREAD->frames[flags & SKIP];
    u64 hash = count;
    for (u64 i = 0; i < count; i++) {
        hash = mix(hash, frames[i]);
    }
    u64 id = hash >> 32 & MASK;
    u64 *bucket = (u64 *)(MAP + id * STRIDE);
    hash = (hash | 2) & ~1UL;
    u64 held = LOAD(*bucket);
    if (!held) {
        held = __sync_val_compare_and_swap(bucket, 0, hash);
    }
    if (held == (hash | 1)) {
        return (s64)id;
    }
    if (held && held != hash && !(flags & REUSE_STACKID && held & 1 && swap_if(bucket, held, hash))) {
        return -EEXIST;
    }
    copy((u8 *)(bucket + 1), (const u8 *)frames, 8 * count);
    zero((u8 *)(bucket + 1 + count), VALUE_SIZE - 8 * count);
    swap_if(bucket, hash, hash | 1);
    return (s64)id;
}

// Followed by the program's data, padded to 8 bytes, the registers and the stack.
struct sample {
    u32 data_size, register_count;
    u64 stack_address, stack_size;
};

#define MAX_SAMPLE_STACK (1 << 20)

s64 output_sample(const u64 *context, HANDLE, const u8 *data, u64 data_size, u64 most) {
    const u64 *registers = registers_of(context);
    if (!registers) {
        return -EOPNOTSUPP;
    }
    u64 start = registers[SP];
    most = min(most, MAX_SAMPLE_STACK);
    if (THREAD->stack_end > start) {
        most = min(most, THREAD->stack_end - start);
    }
    u64 fixed = sizeof(struct sample) + ((data_size + 7) & ~7UL) + 8 * REGISTER_COUNT;
    u64 position;
    u8 *record = reserve_at(fixed + most, &position);
    if (!record) {
        return -EAGAIN;
    }
    copy(record + sizeof(struct sample), data, data_size);
    copy(record + fixed - 8 * REGISTER_COUNT, (const u8 *)registers, 8 * REGISTER_COUNT);
    u64 got = read_some(record + fixed, most, start);
    *(struct sample *)record = (struct sample){data_size, REGISTER_COUNT, start, got};
    shorten(record, position, fixed + most, fixed + got);
    ringbuf_submit(record);
    return 0;
}
