// The driver and CUPTI calls that commands.c makes, and that the fakes in ../fakegpu define.
#ifndef DRIVER_H
#define DRIVER_H

#include <stddef.h>
#include <stdint.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuFuncSetAttribute(void *function, int attribute, int value);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuMemAlloc_v2(uint64_t *memory, size_t size);
int cuMemsetD8Async(uint64_t memory, unsigned char value, size_t size, void *stream);
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
int cuGraphLaunch(void *executable, void *stream);

struct callback_data {
    uint32_t is_exit;
    const char *function;
    const void *parameters;
    const int *result;
    const char *kernel;
    void *context;
    uint32_t context_id;
    uint64_t *scratch;
    uint32_t correlation;
};

typedef void callback_function(void *user, uint32_t domain, uint32_t id, const struct callback_data *data);
typedef void request_function(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void complete_function(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

#define SHARED_LIMIT 8 // an attribute: the most dynamic shared memory
#define KIND_COPY 1
#define KIND_MEMSET 2
#define KIND_KERNEL 10
#define ID_LAUNCH_KERNEL 307

int cuptiSubscribe(void **subscriber, callback_function *callback, void *user);
int cuptiUnsubscribe(void *subscriber);
int cuptiEnableCallback(uint32_t on, void *subscriber, uint32_t domain, uint32_t id);
int cuptiActivityRegisterCallbacks(request_function *request, complete_function *complete);
int cuptiActivityEnable(uint32_t kind);
int cuptiActivityDisable(uint32_t kind);
int cuptiActivityFlushAll(uint32_t forced);
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, void **record);

#endif
