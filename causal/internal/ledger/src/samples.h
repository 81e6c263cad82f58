// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Regions that have no hooks. A tick that falls in one puts its thread there until the next tick.
#pragma once

#include "account.h"

#define PYTHON_DEPTH 256

INLINE int covers(const struct place *p, __u64 address) {
    for (__u64 i = 0; i < RANGES && i < p->count; i++) {
        if (address - p->ranges[i].start < p->ranges[i].end - p->ranges[i].start) {
            return 1;
        }
    }
    return 0;
}

struct search {
    const struct place *place;
    __u64 frame, found;
};

static long search_frame(__attribute__((unused)) __u64 round, struct search *s) {
    const struct py_layout *layout = &s->place->python;
    py_u64 words[PY_WORDS] = {};
    if (!s->frame || py_read_words(words, layout->frame_size, s->frame)) {
        return 1;
    }
    s->frame = py_word(words, layout->frame_previous);
    if (covers(s->place, py_word(words, layout->frame_code) & ~7ULL)) {
        s->found = 1;
        return 1;
    }
    return 0;
}

static __noinline int in_python(const struct place *p, __u32 depth) {
    const struct py_layout *layout = &p->python;
    struct search s = {.place = p};
    __u64 state = py_thread_state(layout, xtop_thread_pointer(), 0);
    if (!state || PY_READ(&s.frame, sizeof s.frame, state + layout->thread_frame) ||
        (layout->has_cframe && PY_READ(&s.frame, sizeof s.frame, s.frame + layout->cframe_frame))) {
        return 0;
    }
    bpf_loop(depth, search_frame, &s, 0);
    return s.found != 0;
}

// The thread must not be earning.
INLINE void sample(struct hit *h, __u64 address) {
    __u32 region = h->plan->region;
    __u32 process = h->id >> 32;
    const struct place *p = region == AT_ADDRESSES || region == IN_PYTHON ? bpf_map_lookup_elem(&places, &process) : 0;
    if (!p || !p->count) {
        h->thread->sampled = 0;
    } else if (region == AT_ADDRESSES) {
        h->thread->sampled = covers(p, address);
    } else {
        h->thread->sampled = in_python(p, h->plan->which ?: PYTHON_DEPTH);
    }
}
