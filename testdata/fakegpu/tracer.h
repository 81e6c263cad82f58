// How the fake libcuda tells the fake libcupti what it does.
#ifndef TRACER_H
#define TRACER_H

#include "../gpu/driver.h"

// The real ids; CUPTI's clients find them by name.
enum { ID_SYNCHRONIZE = 126, ID_MEMSET = 216, ID_COPY_IN = 277, ID_COPY_OUT = 279, ID_LAUNCH_GRAPH = 514, ID_INSTANTIATE = 643, IDS = 850 };
enum { ID_END_CAPTURE = 497, ID_BEGIN_CAPTURE = 539 };

struct work {
    uint32_t kind, stream, correlation;
    uint8_t direction;
    uint64_t start, end, bytes; // times on the wall clock, as CUPTI's are
    const char *name;
    enum { TIMED, QUEUED, TIMED_LATER } stage; // work whose times are not known at its launch is told twice
};

struct call {
    uint32_t id, correlation;
    void *parameters; // a callback may change these, and the result
    int result;
    const char *kernel;
};

struct function;

struct tracer {
    void (*call)(struct call *call, int is_exit);
    void (*module)(const struct function *launched, const char *(*cubin_of)(const struct function *, size_t *size));
    void (*work)(const struct work *work); // all but the first may be missing
    void (*load)(void *module, const char *cubin, size_t size);
};

extern const struct tracer *_Atomic fake_tracer;
uint64_t fake_now(void);
const char *fake_name_of(uint32_t id);

#endif
