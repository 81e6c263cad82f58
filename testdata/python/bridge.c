// Native code for Python to call through ctypes, which calls back.
#define _GNU_SOURCE
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

typedef void (*callback)(void);

static volatile int calls;

__attribute__((noinline)) void call_back(callback function) {
    function();
    calls++; // stops the compiler from turning the call into a jump
}

static void *thread_main(void *function) {
    call_back((callback)function);
    calls++;
    return NULL;
}

void call_back_in_thread(callback function) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, thread_main, (void *)function) == 0) {
        pthread_join(thread, NULL);
    }
}

static volatile int worker;
static int orders[2];

// The worker has no Python state, except during the call that it makes for each order.
static void *worker_main(void *function) {
    worker = gettid();
    for (char order; read(orders[0], &order, 1) == 1;) {
        call_back((callback)function);
    }
    return NULL;
}

int start_worker(callback function) {
    pthread_t thread;
    if (pipe(orders) != 0 || pthread_create(&thread, NULL, worker_main, (void *)function) != 0) {
        return 0;
    }
    while (!worker) {
        usleep(1000);
    }
    return worker;
}

int order_worker(void) { return (int)write(orders[1], "", 1); }
