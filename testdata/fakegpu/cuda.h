// What the files of the stand-in libcuda share, also with the stand-in NCCL.
#ifndef CUDA_H
#define CUDA_H

#include "tracer.h"

#define NOT_READY 600
#define PATCHED 1 // an attribute that only the stand-in patching API sets

// As in the real driver, the name is the second word.
struct function {
    uint64_t kind;
    const char *name;
    struct module *module;
    int attributes[16];
};

// CUPTI's record of cuLaunchKernel's parameters. A graph's kernel node starts alike, and is as long with one more word.
struct launch_parameters {
    const struct function *function;
    unsigned grid[3], block[3], shared;
    void *stream, **parameters, **extra, *unused;
};

struct launch {
    const struct function *function;
    uint64_t ns;
    uint64_t *counter;
};

struct graph {
    struct launch nodes[1000];
    size_t count;
};

struct stream {
    uint32_t id;
    uint64_t busy_until;
    struct graph *capture;
};

// Takes the driver's place in giving work its times.
struct scheduler {
    void (*schedule)(struct stream *stream, struct work work, uint64_t ns); // to begin at work.start or later
    void (*drain)(struct stream *stream);                                   // returns once busy_until covers all of it
};

extern const struct scheduler *fake_scheduler;
extern _Atomic int fake_captures;
extern _Atomic uint64_t fake_busy_until; // of any stream
extern uint64_t *fake_slots;
const char *cubin_of(const struct function *function, size_t *size);
int refusal_of(const struct function *function, unsigned shared);
void note_run(const struct function *function, uint64_t ns);
int cuGraphClone(struct graph **clone, const struct graph *graph);

#endif
