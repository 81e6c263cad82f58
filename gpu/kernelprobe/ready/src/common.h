// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What the ready-made GPU probes share.
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "../../../../engine/include/xtop_gpu.h"

// xtop does not print a map whose name starts with an underscore.
#define MAP(name, kind, entries, key_type, value_type)                                                                 \
    struct {                                                                                                           \
        __uint(type, kind);                                                                                            \
        __uint(max_entries, entries);                                                                                  \
        __type(key, key_type);                                                                                         \
        __type(value, value_type);                                                                                     \
    } name SEC(".maps")

// Returns a key's value, which it adds as zeros if need be, or NULL if the map is full. Values have up to 64 bytes.
static __always_inline void *entry(void *map, const void *key) {
    static const __u64 zeros[8];
    void *value = bpf_map_lookup_elem(map, key);
    if (value) {
        return value;
    }
    bpf_map_update_elem(map, key, zeros, BPF_NOEXIST);
    return bpf_map_lookup_elem(map, key);
}

// Returns the first value of an array: this thread's or this warp's, if it has one for each.
static __always_inline void *own(void *array) {
    __u32 key = 0;
    return bpf_map_lookup_elem(array, &key);
}

// The lanes of a warp that add to one word at the same time do so in one operation.
#define ADD(word, amount) ((void)__sync_fetch_and_add(&(word), (amount)))

// Returns the number of the lowest of some lanes, or 32 if there are none.
static __always_inline __u32 first_of(__u32 lanes) { return __builtin_popcount(~lanes & (lanes - 1)); }

char LICENSE[] SEC("license") = "Dual MIT/GPL";
