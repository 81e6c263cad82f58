// A stand-in libcupti.so.13, with the habits of the real one that a client must respect: one subscriber; a plain
// flush keeps any buffer with unfinished work; a thread whose callback is switched off inside a call never gets
// another; and cuptiFinalize is fatal. fake_cupti_busy says whether tracing costs the program anything.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tracer.h"

#define RECORD_SIZE 208
#define END_OF_RECORDS 12
#define HAS_SUBSCRIBER 39
#define RESOURCE_DOMAIN 3
#define MODULE_PROFILED 8
#define PAGEABLE 1
#define DEVICE 3

struct buffer {
    uint8_t *bytes;
    size_t size, used;
    uint64_t finished;
    int queued; // records that wait for their times
    struct buffer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static callback_function *_Atomic callback;
static atomic_bool callbacks[IDS], resources[32], kinds[64];
static request_function *request;
static complete_function *complete;
static struct buffer *oldest, *newest;
_Atomic int fake_cupti_busy; // the callbacks and kinds that are on

static void set(atomic_bool *flag, int on) { fake_cupti_busy += on - atomic_exchange(flag, on); }

static void on_call(struct call *call, int is_exit) {
    uint32_t id = call->id;
    static __thread int depth;
    callback_function *client = callback;
    if (!client || !callbacks[id] || (is_exit && depth == 0)) {
        return;
    }
    depth += is_exit ? -1 : 1;
    if (depth != !is_exit) {
        return; // taken for a call within a call
    }
    struct callback_data data = {is_exit, fake_name_of(id), call->parameters, &call->result, call->kernel, &lock};
    data.correlation = call->correlation;
    client(NULL, 1, id, &data);
    __asm__ volatile(""); // not a tail call: the real library has frames here
}

static void on_module(const struct function *launched, const char *(*cubin_of)(const struct function *, size_t *size)) {
    struct {
        uint32_t id;
        size_t size;
        const char *cubin;
    } module = {0};
    callback_function *client = callback;
    if (client && resources[MODULE_PROFILED]) {
        module.cubin = cubin_of(launched, &module.size);
        client(NULL, RESOURCE_DOMAIN, MODULE_PROFILED, (const void *)(void *[]){&lock, NULL, &module});
    }
}

static uint8_t *next_slot(uint64_t finished) {
    if (!newest || newest->used + RECORD_SIZE > newest->size) {
        struct buffer *fresh = calloc(1, sizeof(*fresh));
        size_t max_records = 0;
        request(&fresh->bytes, &fresh->size, &max_records);
        *(newest ? &newest->next : &oldest) = fresh;
        newest = fresh;
    }
    newest->finished = finished > newest->finished ? finished : newest->finished;
    newest->used += RECORD_SIZE;
    return memset(newest->bytes + newest->used - RECORD_SIZE, 0, RECORD_SIZE);
}

#define PUT(offset, value) memcpy(record + (offset), &(value), sizeof(value))

// A record that a forced flush has taken keeps its zeros.
static void fill_in(const struct work *work) {
    pthread_mutex_lock(&lock);
    for (struct buffer *buffer = oldest; buffer; buffer = buffer->next) {
        for (uint8_t *record = buffer->bytes + buffer->used; buffer->queued > 0 && record > buffer->bytes;) {
            record -= RECORD_SIZE;
            if (memcmp(record + (work->kind == KIND_KERNEL ? 92 : 44), &work->correlation, sizeof(work->correlation)) == 0) {
                PUT(16, work->start);
                PUT(24, work->end);
                buffer->finished = work->end > buffer->finished ? work->end : buffer->finished;
                buffer->queued--;
                break;
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

static void on_work(const struct work *work) {
    if (work->stage == TIMED_LATER) {
        fill_in(work);
        return;
    }
    if (!kinds[work->kind]) {
        return;
    }
    pthread_mutex_lock(&lock);
    uint8_t *record = next_slot(work->end);
    PUT(0, work->kind);
    if (work->stage == QUEUED) {
        newest->queued++;
    } else {
        PUT(16, work->start);
        PUT(24, work->end);
    }
    if (work->kind == KIND_KERNEL) {
        PUT(48, work->stream);
        PUT(92, work->correlation);
        memcpy(record + 104, (const void *)&work->name, sizeof(char *));
    } else {
        record[4] = work->direction;
        record[5] = work->direction == 1 ? PAGEABLE : DEVICE;
        record[6] = work->direction == 2 ? PAGEABLE : DEVICE;
        PUT(8, work->bytes);
        PUT(40, work->stream);
        PUT(44, work->correlation);
    }
    pthread_mutex_unlock(&lock);
}

int cuptiSubscribe(void **subscriber, callback_function *client, void *user) {
    static const struct tracer tracer = {on_call, on_module, on_work, NULL};
    callback_function *none = NULL;
    if (user || !atomic_compare_exchange_strong(&callback, &none, client)) {
        return HAS_SUBSCRIBER;
    }
    fake_tracer = &tracer;
    *subscriber = (void *)&tracer;
    return 0;
}

int cuptiUnsubscribe(void *subscriber) {
    for (int id = 0; id < IDS; id++) {
        set(&callbacks[id], 0);
    }
    callback = NULL;
    return subscriber == NULL;
}

int cuptiFinalize(void) { abort(); }

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
    *name = domain == 1 ? fake_name_of(id) : NULL;
    return *name == NULL;
}

int cuptiEnableCallback(uint32_t on, void *subscriber, uint32_t domain, uint32_t id) {
    set(domain == RESOURCE_DOMAIN ? &resources[id] : &callbacks[id], (int)on);
    return !subscriber;
}

int cuptiActivityRegisterCallbacks(request_function *new_request, complete_function *new_complete) {
    request = new_request;
    complete = new_complete;
    return 0;
}

int cuptiActivityEnable(uint32_t kind) {
    set(&kinds[kind], 1);
    return 0;
}

int cuptiActivityDisable(uint32_t kind) {
    set(&kinds[kind], 0);
    return 0;
}

int cuptiActivityFlushAll(uint32_t forced) {
    for (uint64_t time = fake_now();;) {
        pthread_mutex_lock(&lock);
        struct buffer *done = oldest && (forced || (oldest->finished <= time && oldest->queued == 0)) ? oldest : NULL;
        if (done) {
            oldest = done->next;
            newest = oldest ? newest : NULL;
        }
        pthread_mutex_unlock(&lock);
        if (!done) {
            return 0;
        }
        complete(NULL, 0, done->bytes, done->size, done->used);
        free(done);
    }
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, void **record) {
    uint8_t *next = *record ? (uint8_t *)*record + RECORD_SIZE : buffer;
    *record = next;
    return next < buffer + used ? 0 : END_OF_RECORDS;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    *count = 0;
    return context || stream;
}

int cuptiGetTimestamp(uint64_t *time) {
    *time = fake_now();
    return 0;
}
