// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What the linker provides, and what every helper uses.
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long u64;
typedef long s64;

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

enum { ENOENT = 2, E2BIG = 7, EAGAIN = 11, EFAULT = 14, EBUSY = 16, EEXIST = 17, EINVAL = 22, ENOSPC = 28, EOPNOTSUPP = 95 };

// A number or address that the linker fills in. It is volatile so that it stays where it is used, and folds away there.
#define PARAMETER(name)                                                                                                \
    ({                                                                                                                 \
        u64 value_;                                                                                                    \
        asm volatile("%0 = " #name " ll" : "=r"(value_));                                                              \
        value_;                                                                                                        \
    })

// Of the map that a function is copied for. maps.Layout describes them.
#define MAP ((u8 *)PARAMETER(map))
#define KEY_SIZE PARAMETER(key_size)
#define VALUE_SIZE PARAMETER(value_size)
#define MAX_ENTRIES PARAMETER(max_entries)
#define STRIDE PARAMETER(stride)
#define MASK PARAMETER(mask)
#define SLOT_STRIDE PARAMETER(slot_stride)

extern s64 raw_syscall(const u64 number_and_arguments[7]);
extern s64 call_native(u64 first, void *second, u64 function);
extern u64 callback(u64 first, u64 second);

// Orders the accesses before it and after it, except that a later load may pass an earlier store.
#define fence() asm volatile("goto +0" ::: "memory")
#define LOAD(place) (*(volatile typeof(place) *)&(place))
#define STORE(place, value) (*(volatile typeof(place) *)&(place) = (value))

INLINE int swap_if(u64 *word, u64 expected, u64 value) { return __sync_val_compare_and_swap(word, expected, value) == expected; }
INLINE u64 fetch_add(u64 *word, u64 n) { return __sync_fetch_and_add(word, n); }
INLINE u64 min(u64 a, u64 b) { return a < b ? a : b; }

// The most rounds of a loop that retries, or follows links. Only a damaged arena makes one run out.
#define PATIENCE (1 << 16)

#define MAX_FRAMES 127

// The same as link.Thread.
struct thread {
    u64 pid_tgid, cookie, func_ip, frameless, stack_end, registers, overrides, result;
    u32 slot;      // leased during a run
    u32 preferred; // the slot to try first, plus 1
    u64 leased;    // still set if a run was left by longjmp
    s64 time[2];
    u64 random, context;
    u32 next_program, tail_calls;
    u64 unused[9];
    u64 frames[MAX_FRAMES + 1];
};
_Static_assert(sizeof(struct thread) == 152UL * 8, "link.Thread");

#define THREAD ((struct thread *)PARAMETER(thread))

#define SYSCALL(name, ...)                                                                                             \
    ({                                                                                                                 \
        const u64 call_[7] = {PARAMETER(sys_##name), __VA_ARGS__};                                                     \
        raw_syscall(call_);                                                                                            \
    })

// Both processors take unaligned accesses.
typedef u64 __attribute__((may_alias)) any64;
typedef u32 __attribute__((may_alias)) any32;

INLINE void copy(u8 *to, const u8 *from, u64 size) {
    for (u64 at = 0; at < (size & ~7UL); at += 8) {
        *(any64 *)(to + at) = *(const any64 *)(from + at);
    }
    if (size & 4) {
        *(any32 *)(to + (size & ~7UL)) = *(const any32 *)(from + (size & ~7UL));
    }
    for (u64 at = size & ~3UL; at < size; at++) {
        to[at] = from[at];
    }
}

INLINE void zero(u8 *to, u64 size) {
    for (u64 at = 0; at < (size & ~7UL); at += 8) {
        *(any64 *)(to + at) = 0;
    }
    for (u64 at = size & ~7UL; at < size; at++) {
        to[at] = 0;
    }
}

INLINE u64 mix(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}
