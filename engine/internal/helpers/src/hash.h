// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Hash maps without locks: a thread that is stopped, killed or interrupted by a signal holds up nobody.
//
// A bucket is a list after Michael (SPAA 2002). A link is a node's number, a mark that its own node is dead, and a tag
// that changes with every write, so nodes can be reused at once: a reader trusts what it saw in a node only if the link
// that led there is still the same. New keys go in at the head, so an unchanged head proves that a key is still absent.
// Memory that is all zeros is an empty map.
#pragma once

#include "array.h"
#include "run.h"

#define NODE_COUNT PARAMETER(node_count)
#define BUCKETS ((u64 *)PARAMETER(buckets))
#define KEY_AT PARAMETER(key_at)
#define STRIPE_MASK PARAMETER(stripe_mask)
#define IS_LRU PARAMETER(is_lru)

#define NUMBER 0x7fffffffUL // from 1
#define DEAD 0x80000000UL

INLINE u64 relinked(u64 old, u64 to) { return (old | 0xffffffff) + 1 + to; }

struct node {
    u64 next;
    u64 referenced; // only in an LRU map; then come the key and, unless it is per CPU, the value
};

// Each bucket belongs to a stripe, so threads that work on different keys seldom share a cache line.
struct stripe {
    _Alignas(128) u64 free;
    u64 entries; // errs low while they change, so that no key is refused for lack of room that is there
};

struct table {
    _Alignas(128) u64 borrowed; // nodes in use beyond MAX_ENTRIES
    _Alignas(128) u64 fresh;    // no node after this one has been used
    u64 spare;
    u64 hand;
    struct stripe stripes[];
};

#define TABLE ((struct table *)MAP)

INLINE struct node *node_at(u64 number) { return (struct node *)(PARAMETER(nodes) + (number - 1) * STRIDE); }
INLINE u8 *key_of(struct node *node) { return (u8 *)node + KEY_AT; }
INLINE struct stripe *stripe_of(const u64 *bucket) { return &TABLE->stripes[(u64)(bucket - BUCKETS) & STRIPE_MASK]; }

INLINE u8 *slot_value(u64 number, u64 slot) {
    return (u8 *)PARAMETER(slot_values) + slot * SLOT_STRIDE + (number - 1) * ((VALUE_SIZE + 7) & ~7UL);
}

INLINE u8 *value_of(u64 number) {
    return SLOT_STRIDE ? slot_value(number, THREAD->slot) : (u8 *)node_at(number) + PARAMETER(value_at);
}

INLINE u64 *bucket_of(const u8 *key) {
    u64 hash = 0;
    for (u64 at = 0; at < (KEY_SIZE & ~7UL); at += 8) {
        hash = mix(hash, *(const any64 *)(key + at));
    }
    if (KEY_SIZE & 4) {
        hash = mix(hash, *(const any32 *)(key + (KEY_SIZE & ~7UL)));
    }
    for (u64 at = KEY_SIZE & ~3UL; at < KEY_SIZE; at++) {
        hash = mix(hash, key[at]);
    }
    return &BUCKETS[hash * 0x9e3779b97f4a7c15 >> 32 & MASK];
}

INLINE u64 differ(const u8 *a, const u8 *b) {
    u64 bits = 0;
    for (u64 at = 0; at < (KEY_SIZE & ~7UL); at += 8) {
        bits |= *(const any64 *)(a + at) ^ *(const any64 *)(b + at);
    }
    if (KEY_SIZE & 4) {
        bits |= *(const any32 *)(a + (KEY_SIZE & ~7UL)) ^ *(const any32 *)(b + (KEY_SIZE & ~7UL));
    }
    for (u64 at = KEY_SIZE & ~3UL; at < KEY_SIZE; at++) {
        bits |= a[at] ^ b[at];
    }
    return bits;
}

INLINE u64 pop(u64 *list) {
    for (int left = PATIENCE; left; left--) {
        u64 top = LOAD(*list);
        u64 number = top & NUMBER;
        if (number - 1 >= NODE_COUNT) {
            break;
        }
        fence();
        if (likely(swap_if(list, top, relinked(top, LOAD(node_at(number)->next) & NUMBER)))) {
            return number;
        }
    }
    return 0;
}

INLINE u64 take_fresh(u64 limit) {
    for (int left = PATIENCE; left; left--) {
        u64 fresh = LOAD(TABLE->fresh);
        if (fresh >= limit) {
            break;
        }
        if (swap_if(&TABLE->fresh, fresh, fresh + 1)) {
            return fresh + 1;
        }
    }
    return 0;
}

// Finds a node when the stripe has none. Some may be held by updates that have not finished, or never will. If the map
// is not really full, or the node is to replace another, a spare one stands in.
OUTLINE u64 find_node(int replaces) {
    u64 number = take_fresh(MAX_ENTRIES);
    if (number) {
        return number;
    }
    u64 entries = 0;
    for (u64 i = 0; !replaces && i <= STRIPE_MASK; i++) {
        entries += LOAD(TABLE->stripes[i].entries);
        number = pop(&TABLE->stripes[i].free);
        if (number) {
            return number;
        }
    }
    if ((s64)entries >= (s64)MAX_ENTRIES) {
        return 0;
    }
    number = pop(&TABLE->spare);
    if (!number) {
        number = take_fresh(NODE_COUNT);
    }
    if (number) {
        fetch_add(&TABLE->borrowed, 1);
    }
    return number;
}

OUTLINE void release(const u64 *bucket, u64 number) {
    u64 *list = &stripe_of(bucket)->free;
    for (int left = PATIENCE; left; left--) {
        u64 borrowed = LOAD(TABLE->borrowed);
        if (likely(!borrowed)) {
            break;
        }
        if (swap_if(&TABLE->borrowed, borrowed, borrowed - 1)) {
            list = &TABLE->spare;
            break;
        }
    }
    struct node *node = node_at(number);
    for (int left = PATIENCE; left; left--) {
        u64 top = LOAD(*list);
        STORE(node->next, relinked(LOAD(node->next), DEAD | (top & NUMBER)));
        if (likely(swap_if(list, top, relinked(top, number)))) {
            return;
        }
    }
}

// Where a search ended, and what the links held then.
struct cursor {
    u64 head;
    u64 *place; // of the link to the node
    u64 link, next;
};

// Returns the number of the key's node, 0 or an error. It unlinks the dead nodes that it meets.
OUTLINE s64 search(u64 *bucket, const u8 *key, struct cursor *at) {
    u64 *place = bucket;
    u64 link = at->head = LOAD(*bucket);
    for (int left = PATIENCE; left; left--) {
        u64 number = link & NUMBER;
        if (number - 1 >= NODE_COUNT) {
            return number ? -EFAULT : 0;
        }
        struct node *node = node_at(number);
        fence();
        u64 next = LOAD(node->next);
        u64 other = differ(key_of(node), key);
        fence();
        if (likely(LOAD(*place) == link)) {
            if (likely(!(next & DEAD))) {
                if (!other) {
                    at->place = place;
                    at->link = link;
                    at->next = next;
                    return (s64)number;
                }
                place = &node->next;
                link = next;
                continue;
            }
            if (swap_if(place, link, relinked(link, next & NUMBER))) {
                release(bucket, number);
            }
        }
        place = bucket;
        link = at->head = LOAD(*bucket);
    }
    return -EBUSY;
}

// Unlinks a node that has just been marked dead. If the list has changed, a search does it.
INLINE void unlink(u64 *bucket, const u8 *key, struct cursor *at, u64 successor) {
    if (likely(swap_if(at->place, at->link, relinked(at->link, successor)))) {
        release(bucket, at->link & NUMBER);
    } else {
        search(bucket, key, at);
    }
}

// For readers outside programs, which do not count as a use.
__attribute__((noinline)) s64 hash_find(HANDLE, const u8 *key) {
    struct cursor at;
    return search(bucket_of(key), key, &at);
}

INLINE u8 *use(u64 number) {
    if (IS_LRU && !LOAD(node_at(number)->referenced)) {
        STORE(node_at(number)->referenced, 1);
    }
    return value_of(number);
}

OUTLINE u8 *lookup_beyond_head(const u8 *key) {
    s64 number = hash_find(0, key);
    return number > 0 ? use(number) : 0;
}

u8 *hash_lookup(HANDLE, const u8 *key) {
    u64 *bucket = bucket_of(key);
    u64 link = LOAD(*bucket);
    u64 number = link & NUMBER;
    if (number - 1 >= NODE_COUNT) {
        return 0;
    }
    struct node *node = node_at(number);
    fence();
    u64 other = differ(key_of(node), key) | (LOAD(node->next) & DEAD);
    fence();
    return likely(!other && LOAD(*bucket) == link) ? use(number) : lookup_beyond_head(key);
}

__attribute__((noinline)) s64 hash_delete(HANDLE, const u8 *key) {
    u64 *bucket = bucket_of(key);
    for (int left = PATIENCE; left; left--) {
        struct cursor at;
        s64 number = search(bucket, key, &at);
        if (number <= 0) {
            return number ? number : -ENOENT;
        }
        fetch_add(&stripe_of(bucket)->entries, -1);
        if (likely(swap_if(&node_at(number)->next, at.next, relinked(at.next, DEAD | (at.next & NUMBER))))) {
            unlink(bucket, key, &at, at.next & NUMBER);
            return 0;
        }
        fetch_add(&stripe_of(bucket)->entries, 1);
    }
    return -EBUSY;
}

// The clock algorithm: a hand passes over the nodes, and takes the first that has not been used since its last pass.
OUTLINE int evict(void) {
    enum { CHANCES = 256, STEPS = 4096 };
    for (int step = 0; step < STEPS; step++) {
        u64 used = min(LOAD(TABLE->fresh), NODE_COUNT);
        if (!used) {
            break;
        }
        struct node *node = node_at(fetch_add(&TABLE->hand, 1) % used + 1);
        if (LOAD(node->next) & DEAD) {
            continue;
        }
        if (step < CHANCES && LOAD(node->referenced)) {
            STORE(node->referenced, 0);
            continue;
        }
        s64 error = hash_delete(0, key_of(node));
        if (error != -ENOENT) {
            return !error;
        }
    }
    return 0;
}

INLINE void fill(u64 number, const u8 *key, const u8 *value, int referenced) {
    struct node *node = node_at(number);
    if (IS_LRU) {
        node->referenced = referenced;
    }
    copy(key_of(node), key, KEY_SIZE);
    if (SLOT_STRIDE) {
        for (u64 slot = min(LOAD(SLOTS->used), SLOT_COUNT); slot; slot--) {
            zero(slot_value(number, slot - 1), (VALUE_SIZE + 7) & ~7UL);
        }
    }
    copy(value_of(number), value, VALUE_SIZE);
}

// A new value gets a new node, so that a program which holds the old one does not see it change.
// One write marks the old node dead and puts the new one behind it.
s64 hash_update(HANDLE, const u8 *key, const u8 *value, u64 flags) {
    if (flags > BPF_EXIST) {
        return -EINVAL;
    }
    u64 *bucket = bucket_of(key);
    for (int left = PATIENCE / 64; left; left--) {
        struct cursor at;
        s64 old = search(bucket, key, &at);
        if (unlikely(old < 0)) {
            return old;
        }
        if (unlikely(flags == (old ? BPF_NOEXIST : BPF_EXIST))) {
            return old ? -EEXIST : -ENOENT;
        }
        u64 number = 0;
        if (!old || !SLOT_STRIDE) {
            number = pop(&stripe_of(bucket)->free);
            if (unlikely(!number)) {
                number = find_node(old != 0);
            }
        }
        if (!number) {
            if (old) {
                copy(use(old), value, VALUE_SIZE);
                return 0;
            }
            if (LOAD(*bucket) == at.head && !(IS_LRU && evict())) {
                return -E2BIG;
            }
            continue;
        }
        fill(number, key, value, old != 0);
        u64 *next = &node_at(number)->next;
        STORE(*next, relinked(LOAD(*next), (old ? at.next : at.head) & NUMBER));
        if (!old && likely(swap_if(bucket, at.head, relinked(at.head, number)))) {
            fetch_add(&stripe_of(bucket)->entries, 1);
            return 0;
        }
        if (old && swap_if(&node_at(old)->next, at.next, relinked(at.next, DEAD | number))) {
            unlink(bucket, key, &at, number);
            return 0;
        }
        release(bucket, number);
    }
    return -EBUSY;
}
