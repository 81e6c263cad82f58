// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The maps as a C program sees them, when it links a compiled object and there is no xtop to read them.
#pragma once

#include "hash.h"
#include "ring.h"

INLINE u64 slots_in_use(void) {
    u64 used = LOAD(SLOTS->used);
    return SLOT_STRIDE && used ? min(used, SLOT_COUNT) : 1;
}

// A per-CPU value becomes one for each slot, of which `first` is that of slot 0.
OUTLINE void copy_out(u8 *to, const u8 *first) {
    u64 used = slots_in_use();
    for (u64 slot = 0; slot < used; slot++) {
        copy(to + slot * VALUE_SIZE, first + slot * SLOT_STRIDE, VALUE_SIZE);
    }
    if (SLOT_STRIDE) {
        zero(to + used * VALUE_SIZE, (SLOT_COUNT - used) * VALUE_SIZE);
    }
}

INLINE void zero_other_slots(u8 *first) {
    for (u64 slot = slots_in_use() - 1; slot; slot--) {
        zero(first + slot * SLOT_STRIDE, VALUE_SIZE);
    }
}

s64 outside_array_lookup(const u32 *key, u8 *to) {
    const u8 *value = array_lookup(0, key);
    if (!value) {
        return -ENOENT;
    }
    copy_out(to, value);
    return 0;
}

s64 outside_array_update(const u32 *key, const u8 *value, u64 flags) {
    u32 index = LOAD(*key);
    s64 error = array_update(0, &index, value, flags);
    if (!error) {
        zero_other_slots(array_value(index));
    }
    return error;
}

s64 outside_hash_lookup(const u8 *key, u8 *to) {
    for (int left = PATIENCE; left; left--) {
        s64 number = hash_find(0, key);
        if (number <= 0) {
            return number ? number : -ENOENT;
        }
        struct node *node = node_at(number);
        u64 link = LOAD(node->next);
        fence();
        copy_out(to, value_of(number));
        u64 other = differ(key_of(node), key) | (link & DEAD);
        fence();
        if (!other && LOAD(node->next) == link) {
            return 0;
        }
    }
    return -EBUSY;
}

s64 outside_hash_update(const u8 *key, const u8 *value, u64 flags) {
    s64 error = hash_update(0, key, value, flags);
    if (!error && SLOT_STRIDE) {
        s64 number = hash_find(0, key);
        if (number > 0) {
            zero_other_slots(value_of(number));
        }
    }
    return error;
}

s64 outside_hash_delete(const u8 *key) { return hash_delete(0, key); }

OUTLINE int precedes(const u8 *a, const u8 *b) {
    for (u64 at = 0; at < KEY_SIZE; at++) {
        if (a[at] != b[at]) {
            return a[at] < b[at];
        }
    }
    return 0;
}

#define MAX_KEY 512
#define SEEN_KEY ((u8 *)THREAD->frames)
#define LEAST_KEY (SEEN_KEY + MAX_KEY)

// Finds a bucket's least key beyond `after`, which may be null. Returns 1 if there is one, or -EAGAIN if the list changed.
OUTLINE s64 least_in(const u64 *anchor, const u8 *after) {
    s64 found = 0;
    u64 held = LOAD(*anchor);
    u64 link = held;
    for (int left = PATIENCE; left && (link & NUMBER) - 1 < NODE_COUNT; left--) {
        struct node *node = node_at(link & NUMBER);
        fence();
        link = LOAD(node->next);
        copy(SEEN_KEY, key_of(node), KEY_SIZE);
        fence();
        if (LOAD(*anchor) != held) {
            return -EAGAIN;
        }
        if (link & DEAD) {
            continue;
        }
        anchor = &node->next;
        held = link;
        if ((!after || precedes(after, SEEN_KEY)) && (!found || precedes(SEEN_KEY, LEAST_KEY))) {
            copy(LEAST_KEY, SEEN_KEY, KEY_SIZE);
            found = 1;
        }
    }
    return found;
}

// Keys are ordered by bucket and then by their bytes, so the walk goes on from a key that has been deleted.
s64 outside_hash_next_key(const u8 *after, u8 *key) {
    int left = PATIENCE;
    for (const u64 *bucket = after ? bucket_of(after) : BUCKETS; bucket <= BUCKETS + MASK;) {
        s64 found = LOAD(*bucket) & NUMBER ? least_in(bucket, after) : 0;
        if (found > 0) {
            copy(key, LEAST_KEY, KEY_SIZE);
            return 0;
        }
        if (!found) {
            after = 0;
            bucket++;
        } else if (!--left) {
            return -EBUSY;
        }
    }
    return -ENOENT;
}

INLINE u64 *stack_at(u64 id) {
    u64 *bucket = (u64 *)(MAP + (id & MASK) * STRIDE);
    return id <= MASK && LOAD(*bucket) & 1 ? bucket : 0;
}

s64 outside_stack_lookup(const u32 *id, u8 *to) {
    const u64 *bucket = stack_at(LOAD(*id));
    if (!bucket) {
        return -ENOENT;
    }
    fence();
    copy(to, (const u8 *)(bucket + 1), VALUE_SIZE);
    return 0;
}

s64 outside_stack_delete(const u32 *id) {
    u64 *bucket = stack_at(LOAD(*id));
    if (!bucket) {
        return -ENOENT;
    }
    STORE(*bucket, 0);
    return 0;
}

// A record belongs to the reader that moves the position past it, so any number may read.
s64 outside_ring_read(u8 *to, u64 room) {
    for (;;) {
        u64 position = LOAD(RING->consumed);
        const u64 *header = (const u64 *)(RING->data + (position & MASK & ~7UL));
        fence();
        u64 produced = LOAD(RING->produced);
        fence();
        u64 word = LOAD(*header);
        fence();
        if (position == produced || (word & ~0xffffffffUL) != stamp(position) || word & BUSY) {
            if (LOAD(RING->consumed) == position) {
                return -EAGAIN;
            }
            continue;
        }
        u64 length = min(word & (DISCARDED - 1), MASK);
        if (!(word & DISCARDED)) {
            copy(to, (const u8 *)(header + 1), min(length, room));
        }
        if (swap_if(&RING->consumed, position, position + footprint(length)) && !(word & DISCARDED)) {
            return (s64)length;
        }
    }
}

u64 outside_ring_lost(void) { return LOAD(RING->lost); }
u64 outside_missed(void) { return LOAD(SLOTS->missed); }
u8 *outside_variables(void) { return MAP; }
