// Preloaded into a server, it plants a delay in the imported call that -DCALL names. It also starts a decoy, which is
// hotter and on a thread that nothing waits for, on the second core. With NO_DELAY set it only counts the calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include "dial.h"

#define TEXT(x) #x
#define NAME(x) TEXT(x)

static long (*next)(long, long, long, long);
static int delays;

__attribute__((visibility("hidden"))) REGION planted_delay(void) { WORK(40); }
__attribute__((visibility("hidden"))) REGION decoy(void) { WORK(4000); }

static void *distract(void *unused) {
    cpu_set_t second;
    CPU_ZERO(&second);
    CPU_SET(1, &second);
    sched_setaffinity(0, sizeof second, &second);
    for (;;) {
        decoy();
        nanosleep(&(struct timespec){0, 100000}, NULL);
    }
    return unused;
}

static void start_decoy(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, distract, NULL);
}

__attribute__((constructor)) static void start(void) {
    next = (long (*)(long, long, long, long))dlsym(RTLD_NEXT, NAME(CALL));
    delays = !getenv("NO_DELAY");
    open_dial();
}

long interposed(long a, long b, long c, long d) __asm__(NAME(CALL));
long interposed(long a, long b, long c, long d) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (delays && dial->units > 100) { // a server may fork as it starts
        pthread_once(&once, start_decoy);
        planted_delay();
    }
    count_unit();
    return next(a, b, c, d);
}
