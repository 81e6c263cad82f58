// Counts the threads that come to each kind of site in memory.cu's tally, and to the stub in stubbed.
#include "../../gpu/kernelprobe/ready/src/common.h"

#ifndef STEP
#define STEP 1
#endif

struct {
    __u64 entries, exits, barriers, atomics, shared_loads, global_loads, stubs, stubbed_exits;
} threads;

#define COUNT(section, name)                                                                                           \
    SEC(section) int cuda__##name(void) {                                                                              \
        ADD(threads.name, STEP);                                                                                       \
        return 0;                                                                                                      \
    }

COUNT("kprobe/tally", entries)
COUNT("kretprobe/tally", exits)
COUNT("gpu/barrier/tally", barriers)
COUNT("gpu/atomic/tally", atomics)
COUNT("kprobe/stubbed", stubs)
COUNT("kretprobe/stubbed", stubbed_exits)

SEC("gpu/load/tally") int loads(const struct xtop_site *site) {
    if (site->space == XTOP_SHARED) {
        ADD(threads.shared_loads, STEP);
    } else if (site->space == XTOP_GLOBAL) {
        ADD(threads.global_loads, STEP);
    }
    return 0;
}
