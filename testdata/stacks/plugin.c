// A library for host.c. Builds that differ in WORK have the same layout and another name.
#include <stdio.h>

#ifndef WORK
#define WORK work_a
#endif

static volatile unsigned long sink;

__attribute__((noinline)) void WORK(const volatile int *running) {
    while (*running) {
        sink++;
    }
}

void plugin_main(const volatile int *running) {
    puts("loaded");
    fflush(stdout);
    WORK(running);
    sink++;
}
