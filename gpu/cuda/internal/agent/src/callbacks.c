// Switches CUPTI's callbacks on and off.
//
// A thread whose callback is switched off between a call's entry and its exit may never get one again, from us or
// from a later profiler, and its correlation ids stop counting. So the program's own threads switch callbacks off,
// as they leave a call, and only those of functions that no thread is in.
#include <errno.h>
#include <sched.h>

#include "agent.h"

#define FUNCTION_IDS 2048 // CUDA 13.2 has 846
#define LONGEST_LOCK_WAIT (10 * MILLISECOND)

static struct function {
    atomic_int callers; // threads between its entry and its exit
    atomic_bool enabled;
    bool watched;
    uint8_t kind;
} functions[FUNCTION_IDS];

static void *subscriber;
static atomic_bool wanted;
static atomic_flag switching = ATOMIC_FLAG_INIT;

static bool lock(void) {
    for (uint64_t limit = now() + LONGEST_LOCK_WAIT; atomic_flag_test_and_set(&switching); sched_yield()) {
        if (now() > limit) {
            return false;
        }
    }
    return true;
}

static void enable(uint32_t id) {
    if (subscriber && functions[id].watched && !functions[id].enabled) {
        functions[id].enabled = true;
        cupti.enable_callback(1, subscriber, CUPTI_DRIVER_API, id);
    }
}

// Reports whether all are off. The flag falls before callers is read, so a thread that enters meanwhile sees it.
static bool disable_unused(void) {
    bool all = true;
    for (uint32_t id = 0; id < FUNCTION_IDS; id++) {
        struct function *function = &functions[id];
        if (!function->enabled) {
            continue;
        }
        function->enabled = false;
        if (function->callers > 0) {
            function->enabled = true;
            all = false;
        } else {
            cupti.enable_callback(0, subscriber, CUPTI_DRIVER_API, id);
        }
    }
    return all;
}

static __thread struct {
    struct function *function;
    uint64_t entry; // 0 outside a window
} current;

static void at_entry(uint32_t id) {
    if (current.function) {
        current.function->callers--; // its exit never came
    }
    current.function = &functions[id];
    current.function->callers++;
    if (!current.function->enabled && lock()) {
        enable(id);
        atomic_flag_clear(&switching);
    }
    current.entry = wanted ? now() : 0;
}

static void at_exit(uint32_t id, const struct cupti_call *call) {
    if (current.function != &functions[id]) {
        return; // switched on after its entry
    }
    if (current.entry) {
        call_record(current.function->kind, call, current.entry);
    }
    current.function->callers--;
    current.function = NULL;
    if (!wanted && !atomic_flag_test_and_set(&switching)) {
        if (!wanted) {
            disable_unused();
        }
        atomic_flag_clear(&switching);
    }
}

static void on_callback(void *user, uint32_t domain, uint32_t id, const struct cupti_call *call) {
    (void)user;
    if (!region || domain != CUPTI_DRIVER_API || id >= FUNCTION_IDS) {
        return;
    }
    int program_errno = errno;
    if (call->is_exit) {
        at_exit(id, call);
    } else {
        at_entry(id);
    }
    errno = program_errno;
}

int callbacks_subscribe(void) {
    if (subscriber) {
        return 0;
    }
    void *granted = NULL;
    int error = cupti.subscribe(&granted, on_callback, NULL);
    for (uint32_t id = 1; !error && id < FUNCTION_IDS; id++) {
        const char *name = NULL;
        int kind = cupti.callback_name(CUPTI_DRIVER_API, id, &name) == 0 && name ? call_kind_of(name) : -1;
        functions[id].watched = kind >= 0;
        functions[id].kind = (uint8_t)kind;
    }
    subscriber = error ? NULL : granted;
    return error;
}

void callbacks_want(bool on) {
    wanted = on;
    if (!on) {
        return;
    }
    while (!lock()) {
    }
    for (uint32_t id = 0; id < FUNCTION_IDS; id++) {
        enable(id);
    }
    atomic_flag_clear(&switching);
}

bool callbacks_unsubscribe(bool forced) {
    if (!subscriber) {
        return true;
    }
    if (!lock()) {
        return false;
    }
    bool leaving = disable_unused() || forced;
    void *ours = subscriber;
    if (leaving) {
        subscriber = NULL;
        for (uint32_t id = 0; id < FUNCTION_IDS; id++) {
            functions[id].enabled = false;
        }
    }
    atomic_flag_clear(&switching);
    if (leaving) {
        cupti.unsubscribe(ours);
    }
    return leaving;
}
