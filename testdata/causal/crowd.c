// Many threads that sleep in one region, beside a timer that is the progress point.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "dial.h"

enum { SLEEPERS = 64 };

REGION doze(void) { usleep(20000); }
REGION done(void) { count_unit(); }

static void *sleeper(void *unused) {
    for (;;) {
        doze();
    }
    return unused;
}

int main(void) {
    open_dial();
    for (int i = 0; i < SLEEPERS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, sleeper, NULL);
    }
    puts("ready");
    fflush(stdout);
    for (;;) {
        usleep(10000);
        done();
    }
}
