// The part of the stand-in libcuda that xtop's agent uses to replace kernels: modules, attributes, memory, events and
// the updating of graphs. ptxas does the assembling. A copy of a kernel is whatever was loaded as a cubin, and writes
// a warp timeline's slots where the probe would. Misuse that would harm a real process aborts this one.
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda.h"

#define INVALID_VALUE 1
#define INVALID_HANDLE 400
#define NOT_FOUND 500
#define RELAXED 2
#define LONGEST_STALL 1000000000
#define SMALLEST_SLOTS (1 << 20)

struct module {
    const char *ptx;
    char *cubin;
    size_t size;
    atomic_bool unloaded;
};

// What commands.c asks about, and whether copies fail to launch.
_Atomic int fake_copies_run, fake_things_held, fake_copies_fail;
_Atomic int fake_captures;
_Atomic uint64_t fake_busy_until;
uint64_t *fake_slots;

static __thread int capture_mode;

// Such a call spoils every capture in the global mode, unless its thread has said that it knows.
static void unsafe_while_capturing(void) {
    if (fake_captures > 0 && capture_mode != RELAXED) {
        abort();
    }
}

// The real driver does that until the GPU is idle.
static void block_launches(void) {
    if (fake_busy_until > fake_now() + LONGEST_STALL) {
        abort();
    }
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return 0;
}

static int assemble(struct module *module) {
    char path[] = "/tmp/fakegpu-XXXXXX";
    char command[192];
    int file = mkstemp(path);
    snprintf(command, sizeof(command), "ptxas -arch=sm_90 %s -o %s.cubin && cat %s.cubin; rm -f %s.cubin", path, path, path, path);
    FILE *output = file >= 0 && write(file, module->ptx, strlen(module->ptx)) > 0 ? popen(command, "r") : NULL;
    module->cubin = malloc(1 << 20);
    module->size = output ? fread(module->cubin, 1, 1 << 20, output) : 0;
    if (output) {
        pclose(output);
    }
    close(file);
    unlink(path);
    return module->size ? 0 : INVALID_VALUE;
}

const char *cubin_of(const struct function *function, size_t *size) {
    if (!function->module->cubin && function->module->ptx) {
        assemble(function->module);
    }
    *size = function->module->size;
    return function->module->cubin;
}

int cuLinkCreate_v2(unsigned count, void *options, void *values, struct module **link) {
    *link = calloc(1, sizeof(**link));
    return count || options || values;
}

int cuLinkAddData_v2(struct module *link, int kind, const char *ptx) {
    link->ptx = ptx;
    return kind != 1 || assemble(link);
}

int cuLinkComplete(struct module *link, void **cubin, size_t *size) {
    *cubin = link->cubin;
    *size = link->size;
    return 0;
}

int cuLinkDestroy(struct module *link) {
    free(link->cubin);
    free(link);
    return 0;
}

int cuModuleLoadData(void **loaded, const void *image) {
    struct module *module = *loaded = calloc(1, sizeof(*module));
    module->ptx = memcmp(image, "\177ELF", 4) == 0 ? NULL : image;
    fake_things_held += !module->ptx;
    block_launches();
    if (module->ptx && fake_tracer && fake_tracer->load && assemble(module) == 0) {
        fake_tracer->load(module, module->cubin, module->size);
    }
    return 0;
}

int cuModuleUnload(struct module *module) {
    fake_things_held -= !module->ptx;
    module->unloaded = 1;
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    struct function *found = *function = calloc(1, sizeof(*found));
    *found = (struct function){.name = strdup(name), .module = module};
    found->attributes[0] = 1024;
    return found->module->ptx && !strstr(found->module->ptx, name) ? NOT_FOUND : 0;
}

int cuKernelGetFunction(void) { return INVALID_HANDLE; }

int cuFuncGetModule(struct module **module, const struct function *function) {
    *module = function->module;
    return 0;
}

int cuFuncGetName(const char **name, const struct function *function) {
    *name = function->name;
    return 0;
}

int cuFuncGetAttribute(int *value, int attribute, const struct function *function) {
    *value = function->attributes[attribute];
    return 0;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    ((struct function *)function)->attributes[attribute] = value;
    return 0;
}

int refusal_of(const struct function *function, unsigned shared) {
    return (int)shared > function->attributes[SHARED_LIMIT] || (!function->module->ptx && fake_copies_fail) ? INVALID_VALUE : 0;
}

void note_run(const struct function *function, uint64_t ns) {
    if (function->module->unloaded) {
        abort();
    }
    if (!function->module->ptx && (function->attributes[PATCHED] || !fake_tracer || !fake_tracer->load)) {
        fake_copies_run++;
        fake_slots[0] = (fake_now() & 0xffffffffffe0) | 5ULL << 48;
        fake_slots[1] = (fake_slots[0] & 0xffffffffffff) + ns;
    }
}

int cuMemAlloc_v2(uint64_t *memory, size_t size) {
    unsafe_while_capturing();
    *memory = (uint64_t)malloc(size);
    if (size >= SMALLEST_SLOTS) {
        fake_slots = (uint64_t *)(*memory + (size % SMALLEST_SLOTS));
        fake_things_held++;
    }
    return 0;
}

int cuMemFree_v2(void *memory) {
    unsafe_while_capturing();
    block_launches();
    fake_things_held--;
    fake_slots = NULL;
    free(memory);
    return 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = *total = 1ULL << 36;
    return 0;
}

int cuMemcpyDtoDAsync_v2(void) { return INVALID_VALUE; }

int cuCtxGetDevice(int *device) { return *device = 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    static const int values[] = {[16] = 8, [39] = 2048, [75] = 9, [76] = 0}; // SMs, threads of each, the architecture
    *value = values[attribute];
    return 0;
}

// An event is the time at which it is done.
int cuEventCreate(uint64_t **event) {
    *event = calloc(1, sizeof(**event));
    return 0;
}

int cuEventRecord(void) { return 0; }

int cuCtxRecordEvent(const void *context, uint64_t *event) {
    if (fake_captures > 0) { // in any mode
        abort();
    }
    *event = fake_busy_until;
    return !context;
}

int cuEventQuery(const uint64_t *event) {
    unsafe_while_capturing();
    return fake_now() < *event ? NOT_READY : 0;
}

int cuEventDestroy_v2(void *event) {
    free(event);
    return 0;
}

int cuGraphClone(struct graph **clone, const struct graph *graph) {
    *clone = malloc(sizeof(*graph));
    **clone = *graph;
    return 0;
}

int cuGraphDestroy(void *graph) {
    free(graph);
    return 0;
}

int cuGraphGetNodes(struct graph *graph, struct launch **nodes, size_t *count) {
    for (size_t i = 0; nodes && i < graph->count; i++) {
        nodes[i] = &graph->nodes[i];
    }
    *count = graph->count;
    return 0;
}

int cuGraphNodeGetType(const void *node, int *type) { return *type = !node; }

int cuGraphKernelNodeGetParams_v2(const struct launch *node, struct launch_parameters *parameters) {
    *parameters = (struct launch_parameters){node->function, {1, 1, 1}, {1, 1, 1}};
    return 0;
}

int cuGraphKernelNodeSetParams_v2(struct launch *node, const struct launch_parameters *parameters) {
    node->function = parameters->function;
    return 0;
}

int cuGraphExecUpdate_v2(struct graph *executable, const struct graph *graph) {
    *executable = *graph;
    return 0;
}
