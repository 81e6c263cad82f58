// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// A ring with many writers and one reader, which nobody waits for. A record that passes the end goes on in a second
// half, so it is in one piece. Its header has a stamp of its position: that tells it from what an earlier lap left
// there, and lets the reader find the next record after one whose writer has died.
#pragma once

#include "array.h"

struct ring {
    _Alignas(128) u64 produced;
    _Alignas(128) u64 consumed;
    _Alignas(128) u64 lost;
    _Alignas(128) u8 data[];
};

#define RING ((struct ring *)MAP)
#define BUSY (1U << 31)
#define DISCARDED (1U << 30)

INLINE u64 stamp(u64 position) { return (position * 0x9e3779b97f4a7c15 | 1UL << 63) & ~0xffffffffUL; }
INLINE u64 footprint(u64 size) { return (size + 15) & ~7UL; }

INLINE u8 *reserve_at(u64 size, u64 *position) {
    struct ring *ring = RING;
    for (int left = PATIENCE; left && size <= MASK; left--) {
        u64 consumed = LOAD(ring->consumed);
        fence();
        u64 start = LOAD(ring->produced);
        u64 end = start + footprint(size);
        if (unlikely(end - consumed > MASK)) {
            fence();
            if (LOAD(ring->consumed) == consumed) {
                break;
            }
        } else if (likely(swap_if(&ring->produced, start, end))) {
            u64 *header = (u64 *)(ring->data + (start & MASK & ~7UL));
            STORE(*header, stamp(start) | BUSY | size);
            *position = start;
            return (u8 *)(header + 1);
        }
    }
    fetch_add(&ring->lost, 1);
    return 0;
}

INLINE u8 *reserve(u64 size) {
    u64 position;
    return reserve_at(size, &position);
}

u8 *ringbuf_reserve(HANDLE, u64 size, u64 flags) { return flags ? 0 : reserve(size); }

void ringbuf_submit(u8 *record) {
    u32 *length = (u32 *)(record - 8);
    fence();
    STORE(*length, *length & ~BUSY);
}

void ringbuf_discard(u8 *record) {
    u32 *length = (u32 *)(record - 8);
    fence();
    STORE(*length, (*length & ~BUSY) | DISCARDED);
}

// Gives back the end of a record, unless another has been reserved after it.
INLINE void shorten(u8 *record, u64 position, u64 size, u64 needed) {
    if (swap_if(&RING->produced, position + footprint(size), position + footprint(needed))) {
        STORE(*(u32 *)(record - 8), BUSY | needed);
    }
}

OUTLINE int output(const u8 *data, u64 size) {
    u8 *record = reserve(size);
    if (!record) {
        return 0;
    }
    copy(record, data, size);
    ringbuf_submit(record);
    return 1;
}

s64 ringbuf_output(HANDLE, const u8 *data, u64 size, u64 flags) {
    enum { WAKEUP_FLAGS = 3 };
    if (flags & ~WAKEUP_FLAGS) {
        return -EINVAL;
    }
    return output(data, size) ? 0 : -EAGAIN;
}

// All CPUs share one ring, so the index in the flags is of no account.
s64 perf_event_output(__attribute__((unused)) void *context, HANDLE, u64 flags, const u8 *data, u64 size) {
    if (flags >> 32) {
        return -EINVAL;
    }
    return output(data, size) ? 0 : -ENOSPC;
}

u64 ringbuf_query(HANDLE, u64 what) {
    enum { AVAILABLE, SIZE, CONSUMED, PRODUCED };
    u64 consumed = LOAD(RING->consumed);
    fence();
    switch (what) {
    case AVAILABLE:
        return LOAD(RING->produced) - consumed;
    case SIZE:
        return MASK + 1;
    case CONSUMED:
        return consumed;
    case PRODUCED:
        return LOAD(RING->produced);
    default:
        return 0;
    }
}
