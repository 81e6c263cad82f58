// A CUDA program with known answers, on a real driver or the fake one. It reads a command a line and answers a line.
//
//   launch N NS   N kernels of NS nanoseconds each, then a wait    done
//   mix           a copy in, a memset, two streams' kernels        done
//   replay N      the graph of GRAPH_NODES kernels, N times        done
//   loop NS       starts a thread that launches for ever           done
//   loop-fed NS   starts a loader, and one that launches ten for each of its batches    done
//   loop-graph    starts a thread that replays for ever            done
//   loop-capture  starts one that also makes the graph anew        done
//   stay NS       a kernel on the other stream, with no wait       done
//   count         checks the GPU's own count of kernels            the count
//   rate          times launches of empty kernels                  nanoseconds a launch, and a replay's call
//   tracing       (fake driver) the callbacks and kinds that are on     their number
//   capture       makes the graph anew                             done
//   share N       later launches take N bytes of shared memory     done
//   copies FAIL   (fake driver) has copies fail to launch, or not  the copies run, and the things that xtop holds
//   fork          a child that allocates and exits                 its status
//   profile       (-DPROFILER) ten kernels under its own CUPTI     the calls and kernels that it saw, or an error
//   hold          (-DPROFILER) the same, and keeps CUPTI
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define GRAPH_NODES 200
#define KEEP __attribute__((noinline))

// spin(unsigned long ns, unsigned long *count) waits for ns and counts itself.
static const char ptx[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry _Z4spinmPm(.param .u64 ns, .param .u64 count) {\n"
                          ".reg .u64 end, time, at; .reg .pred early;\n"
                          "ld.param.u64 end, [ns]; mov.u64 time, %globaltimer; add.u64 end, end, time;\n"
                          "again: mov.u64 time, %globaltimer; setp.lt.u64 early, time, end; @early bra again;\n"
                          "ld.param.u64 at, [count]; red.global.add.u64 [at], 1; ret; }\n";

static void *context, *kernel, *graph, *streams[2];
static uint64_t counter, scratch, launched, loop_ns, shared;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static atomic_int command_waiting;

#define CHECK(call) check(call, #call)

static void check(int result, const char *call) {
    if (result != 0) {
        printf("%s failed with %d\n", call, result);
        exit(1);
    }
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec * 1000000000ULL) + time.tv_nsec;
}

KEEP static void launch_one(uint64_t ns, void *stream) {
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, shared, stream, (void *[]){&ns, &counter}, NULL));
    launched++;
}

KEEP static void launch_many(uint64_t count, uint64_t ns) {
    for (uint64_t i = 0; i < count; i++) {
        launch_one(ns, streams[0]);
    }
    CHECK(cuStreamSynchronize(streams[0]));
}

KEEP static void replay(uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        CHECK(cuGraphLaunch(graph, streams[0]));
        launched += GRAPH_NODES;
    }
    CHECK(cuStreamSynchronize(streams[0]));
}

static void mix(void) {
    static char bytes[4096];
    CHECK(cuMemcpyHtoDAsync_v2(scratch, bytes, sizeof(bytes), streams[0]));
    CHECK(cuMemsetD8Async(scratch, 1, 1024, streams[0]));
    launch_one(50000000, streams[0]);
    launch_one(1000, streams[0]);
    launch_one(1000, streams[1]);
    CHECK(cuStreamSynchronize(streams[0]));
    CHECK(cuStreamSynchronize(streams[1]));
}

static void capture(void);

static sem_t room, batches;

KEEP static void decode(void) {
    for (uint64_t left = 4000000, x = left; left > 0; left--) {
        x *= x;
        __asm__ volatile("" : "+r"(x));
    }
}

static void *load(void *unused) {
    for (;;) {
        sem_wait(&room), decode(), sem_post(&batches);
    }
    return unused;
}

static void feed(void) {
    pthread_t loader;
    CHECK(sem_init(&room, 0, 2) || sem_init(&batches, 0, 0) || pthread_create(&loader, NULL, load, NULL));
    for (;;) {
        sem_wait(&batches), sem_post(&room), launch_many(10, loop_ns);
    }
}

static void *loop(void *kind) {
    CHECK(cuCtxSetCurrent(context));
    if (strcmp(kind, "loop-fed") == 0) {
        feed();
    }
    for (;;) {
        pthread_mutex_lock(&turn);
        if (strcmp(kind, "loop-graph") == 0) {
            replay(10);
        } else {
            launch_many(100, loop_ns);
        }
        if (strcmp(kind, "loop-capture") == 0) {
            capture();
        }
        pthread_mutex_unlock(&turn);
        while (command_waiting) {
            usleep(100);
        }
    }
}

static void count(void) {
    uint64_t counted = 0;
    CHECK(cuMemcpyDtoHAsync_v2(&counted, counter, sizeof(counted), streams[0]));
    CHECK(cuStreamSynchronize(streams[0]));
    CHECK(counted != launched);
    printf("%lu\n", counted);
}

// The least of many short batches, which other load on the machine cannot raise.
static void rate(void) {
    uint64_t launch = UINT64_MAX;
    uint64_t graph_call = UINT64_MAX;
    for (int batch = 0; batch < 300; batch++) {
        uint64_t start = now();
        for (int i = 0; i < 100; i++) {
            launch_one(0, streams[0]);
        }
        uint64_t middle = now();
        CHECK(cuGraphLaunch(graph, streams[0]));
        uint64_t end = now();
        launched += GRAPH_NODES;
        CHECK(cuStreamSynchronize(streams[0]));
        launch = middle - start < launch ? middle - start : launch;
        graph_call = end - middle < graph_call ? end - middle : graph_call;
    }
    printf("%lu %lu\n", launch / 100, graph_call);
}

static void tracing(void) {
    void *cupti = dlopen("libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD);
    printf("%d\n", cupti ? *(_Atomic int *)dlsym(cupti, "fake_cupti_busy") : 0);
}

static void copies(int fail) {
    *(_Atomic int *)dlsym(RTLD_DEFAULT, "fake_copies_fail") = fail;
    printf("%d %d\n", *(_Atomic int *)dlsym(RTLD_DEFAULT, "fake_copies_run"), *(_Atomic int *)dlsym(RTLD_DEFAULT, "fake_things_held"));
}

static void capture(void) {
    void *captured = NULL;
    CHECK(cuStreamBeginCapture_v2(streams[0], 0));
    for (int i = 0; i < GRAPH_NODES; i++) {
        launch_one(0, streams[0]);
    }
    launched -= GRAPH_NODES;
    CHECK(cuStreamEndCapture(streams[0], &captured));
    CHECK(cuGraphInstantiateWithFlags(&graph, captured, 0));
}

static void fork_child(void) {
    pid_t child = fork();
    if (child == 0) {
        char *volatile memory = malloc(1 << 20);
        free(memory);
        exit(7);
    }
    int status = 0;
    waitpid(child, &status, 0);
    printf("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}

#ifdef PROFILER
static int calls_seen, kernels_seen;

static void on_call(void *user, uint32_t domain, uint32_t id, const struct callback_data *data) {
    (void)user, (void)domain, (void)id;
    calls_seen += (int)data->is_exit;
}

static void lend(uint8_t **buffer, size_t *size, size_t *max_records) {
    *size = 1 << 20;
    *buffer = malloc(*size);
    *max_records = 0;
}

static void take(void *owner, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)owner, (void)stream, (void)size;
    for (void *record = NULL; cuptiActivityGetNextRecord(buffer, used, &record) == 0;) {
        kernels_seen += *(uint32_t *)record == KIND_KERNEL;
    }
    free(buffer);
}

static void profile(int keep) {
    void *subscriber = NULL;
    int refusal = cuptiSubscribe(&subscriber, on_call, NULL);
    if (refusal) {
        printf("refused %d\n", refusal);
        return;
    }
    calls_seen = kernels_seen = 0;
    CHECK(cuptiActivityRegisterCallbacks(lend, take));
    CHECK(cuptiEnableCallback(1, subscriber, 1, ID_LAUNCH_KERNEL));
    CHECK(cuptiActivityEnable(KIND_KERNEL));
    launch_many(10, 1000);
    CHECK(cuptiActivityDisable(KIND_KERNEL));
    CHECK(cuptiActivityFlushAll(1));
    if (!keep) {
        CHECK(cuptiUnsubscribe(subscriber));
    }
    printf("%d %d\n", calls_seen, kernels_seen);
}
#endif

static void obey(const char *command, uint64_t first, uint64_t second) {
    pthread_t thread;
    if (strcmp(command, "count") == 0) {
        count();
    } else if (strcmp(command, "rate") == 0) {
        rate();
    } else if (strcmp(command, "tracing") == 0) {
        tracing();
    } else if (strcmp(command, "copies") == 0) {
        copies((int)first);
    } else if (strcmp(command, "fork") == 0) {
        fork_child();
#ifdef PROFILER
    } else if (strcmp(command, "profile") == 0 || strcmp(command, "hold") == 0) {
        profile(command[0] == 'h');
#endif
    } else {
        if (strcmp(command, "launch") == 0) {
            launch_many(first, second);
        } else if (strcmp(command, "replay") == 0) {
            replay(first);
        } else if (strcmp(command, "capture") == 0) {
            capture();
        } else if (strcmp(command, "share") == 0) {
            shared = first;
            CHECK(cuFuncSetAttribute(kernel, SHARED_LIMIT, (int)shared));
        } else if (strcmp(command, "stay") == 0) {
            launch_one(first, streams[1]);
        } else if (strcmp(command, "mix") == 0) {
            mix();
        } else {
            CHECK(strncmp(command, "loop", 4));
            loop_ns = first;
            CHECK(pthread_create(&thread, NULL, loop, strdup(command)));
        }
        puts("done");
    }
}

static void set_up(void) {
    void *module = NULL;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&kernel, module, "_Z4spinmPm"));
    CHECK(cuStreamCreate(&streams[0], 1));
    CHECK(cuStreamCreate(&streams[1], 1));
    CHECK(cuMemAlloc_v2(&counter, sizeof(uint64_t)));
    CHECK(cuMemAlloc_v2(&scratch, 4096));
    CHECK(cuMemsetD8Async(counter, 0, sizeof(uint64_t), streams[0]));
    capture();
    CHECK(cuStreamSynchronize(streams[0]));
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    set_up();
    puts("ready");
    for (char line[128]; fgets(line, sizeof(line), stdin);) {
        char *numbers = line + strcspn(line, " \n");
        *numbers++ = '\0';
        uint64_t first = strtoull(numbers, &numbers, 10);
        uint64_t second = strtoull(numbers, NULL, 10);
        command_waiting = 1;
        pthread_mutex_lock(&turn);
        command_waiting = 0;
        obey(line, first, second);
        pthread_mutex_unlock(&turn);
    }
    return 0;
}
