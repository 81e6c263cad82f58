// A stand-in libsanitizer-public.so. It patches nothing, and aborts unless it is asked to in the right order.
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

#define RESOURCE_DOMAIN 3
#define MODULE_LOADED 9

static void (*callback)(void *user, uint32_t domain, uint32_t id, const void *data);
static atomic_bool callbacks[IDS];
static int patches_added, places;

static void on_call(struct call *call, int is_exit) {
    if (callbacks[call->id]) {
        callback(NULL, 1, call->id, &(struct callback_data){is_exit, fake_name_of(call->id), call->parameters, &call->result, NULL, &places});
    }
}

static void on_load(void *module, const char *cubin, size_t size) {
    callback(NULL, RESOURCE_DOMAIN, MODULE_LOADED, (uint64_t[]){0, (uint64_t)module, size, (uint64_t)cubin});
}

int sanitizerSubscribe(void **subscriber, void (*client)(void *, uint32_t, uint32_t, const void *)) {
    static const struct tracer tracer = {.call = on_call, .load = on_load};
    callback = client;
    fake_tracer = *subscriber = (void *)&tracer;
    return 0;
}

int sanitizerEnableCallback(uint32_t on, void *subscriber, uint32_t domain, uint32_t id) {
    if (domain == 1 && id < IDS) {
        callbacks[id] = on && fake_name_of(id);
    }
    return !subscriber || id >= IDS;
}

static int require(bool condition) {
    if (!condition) {
        abort();
    }
    return 0;
}

int sanitizerAddPatches(const char *image) { return require(memcmp(image, "\177ELF", 4) == 0 && patches_added++ == 0); }

int sanitizerPatchInstructions(int kind) {
    places |= kind;
    return require(patches_added);
}

int sanitizerPatchModule(void) { return require(places == 3); }

int sanitizerSetCallbackData(struct function *function, uint64_t data) {
    function->attributes[PATCHED] = 1;
    return require(data == ((uint64_t)fake_slots | 16ULL << 56));
}
