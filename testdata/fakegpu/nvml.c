// A stand-in for libnvidia-ml.so.1, with NVML's calling conventions and fixed answers.
// Build: gcc -shared -fPIC nvml.c -o libnvidia-ml.so.1; -DOLD_DRIVER leaves out what driver 470 lacks.
//
//   FAKE_NVML_GPUS     the number of GPUs (1)
//   FAKE_NVML_DRIVER   the driver's version; 535.54.03 fills the _v3 process list with 32-byte entries
//   FAKE_NVML_MIG      if set, GPU 0 is split into two instances, and its processes are on the second
//   FAKE_NVML_PROCS    "gpu:pid:MiB:percent[:pid under which the percent is listed],…"; -1 MiB is "not available"
//   FAKE_NVML_CLOCK    the SM clock in MHz (1980, its highest)
//   FAKE_NVML_REASONS  what holds the clock down, as bits (4, the power cap)
//   FAKE_NVML_XIDS     "code,…": errors that the first watched GPU raises
//   FAKE_NVML_FAIL     "function=status,…"; status is a number, "hang" or "crash"; function "gpuN" is all of a GPU
//   FAKE_NVML_SCRIPT   a file of NAME=value lines that override these, read at every call
#define _GNU_SOURCE
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10, WRONG_VERSION = 25 };
enum { MAX_GPUS = 16, MAX_PROCESSES = 64, INSTANCES = 2 };
static const uint64_t MIB = 1ULL << 20;
static const uint64_t GIB = 1ULL << 30;

struct device {
    unsigned index;
    unsigned instance; // 0 for a whole GPU
};

static struct device devices[MAX_GPUS][1 + INSTANCES];
static struct device *watched;

// The result is valid until the next call.
static const char *setting(const char *name, const char *otherwise) {
    static char line[4096];
    const char *script = getenv("FAKE_NVML_SCRIPT");
    FILE *file = script ? fopen(script, "r") : NULL;
    const char *value = getenv(name);
    size_t length = strlen(name);
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, name, length) == 0 && line[length] == '=') {
            line[strcspn(line, "\n")] = 0;
            value = line + length + 1;
            break;
        }
    }
    if (file) {
        (void)fclose(file);
    }
    return value ? value : otherwise;
}

static int scripted(const char *name) {
    char key[128];
    (void)snprintf(key, sizeof key, "%s=", name);
    const char *entry = strstr(setting("FAKE_NVML_FAIL", ""), key);
    if (!entry) {
        return OK;
    }
    entry += strlen(key);
    if (strncmp(entry, "hang", 4) == 0) {
        for (;;) {
            pause();
        }
    }
    if (strncmp(entry, "crash", 5) == 0) {
        (void)raise(SIGKILL);
    }
    return (int)strtol(entry, NULL, 10);
}

static int failure(const char *function, const struct device *d) {
    char gpu[16];
    (void)snprintf(gpu, sizeof gpu, "gpu%d", d ? (int)d->index : -1);
    int status = scripted(function);
    return status ? status : scripted(gpu);
}

static int answer(const char *function, const struct device *d, unsigned *out, unsigned value) {
    int status = failure(function, d);
    if (status == OK) {
        *out = value;
    }
    return status;
}

static int is_split(const struct device *d) { return d->index == 0 && setting("FAKE_NVML_MIG", NULL); }

static uint64_t microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return ((uint64_t)now.tv_sec * 1000000) + ((uint64_t)now.tv_nsec / 1000);
}

// The library and its devices.

int nvmlInit_v2(void) { return failure(__func__, NULL); }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    (void)snprintf(version, size, "%s", setting("FAKE_NVML_DRIVER", "580.65.06"));
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    return answer(__func__, NULL, count, strtoul(setting("FAKE_NVML_GPUS", "1"), NULL, 10));
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **d) {
    if (index >= MAX_GPUS) {
        return INVALID;
    }
    *d = &devices[index][0];
    (*d)->index = index;
    return failure(__func__, *d);
}

int nvmlDeviceGetUUID(struct device *d, char *uuid, unsigned size) {
    (void)snprintf(uuid, size, "%s-%02x010203-0405-0607-0809-0a0b0c0d0e%02x", d->instance ? "MIG" : "GPU", d->index,
                   0x0f + d->instance);
    return failure(__func__, d);
}

int nvmlDeviceGetName(struct device *d, char *name, unsigned size) {
    (void)snprintf(name, size, "Fake H100%s", d->instance ? " MIG 3g.40gb" : "");
    return failure(__func__, d);
}

int nvmlDeviceGetMinorNumber(struct device *d, unsigned *minor) { return answer(__func__, d, minor, d->index); }

int nvmlDeviceGetMigMode(struct device *d, unsigned *current, unsigned *pending) {
    *pending = is_split(d);
    return answer(__func__, d, current, is_split(d));
}

int nvmlDeviceGetMaxMigDeviceCount(struct device *d, unsigned *count) { return answer(__func__, d, count, 7); }

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *d, unsigned slot, struct device **instance) {
    if (slot >= INSTANCES) {
        return NOT_FOUND;
    }
    *instance = &devices[d->index][1 + slot];
    **instance = (struct device){d->index, 1 + slot};
    return OK;
}

int nvmlDeviceGetGpuInstanceId(struct device *d, unsigned *id) { return answer(__func__, d, id, d->instance); }

// Meters.

int nvmlDeviceGetUtilizationRates(struct device *d, unsigned rates[2]) {
    rates[1] = 33; // memory
    return is_split(d) ? UNSUPPORTED : answer(__func__, d, &rates[0], 71 + d->index);
}

int nvmlDeviceGetMemoryInfo(struct device *d, uint64_t total_free_used[3]) {
    total_free_used[0] = 80 * GIB;
    total_free_used[1] = 18 * GIB;
    total_free_used[2] = 62 * GIB;
    return failure(__func__, d);
}

int nvmlDeviceGetPowerUsage(struct device *d, unsigned *milliwatts) {
    return d->instance ? INVALID : answer(__func__, d, milliwatts, 412000);
}

int nvmlDeviceGetEnforcedPowerLimit(struct device *d, unsigned *milliwatts) {
    return answer(__func__, d, milliwatts, 700000);
}

int nvmlDeviceGetTemperature(struct device *d, int sensor, unsigned *celsius) {
    return sensor == 0 ? answer(__func__, d, celsius, 64) : INVALID;
}

int nvmlDeviceGetClockInfo(struct device *d, int clock, unsigned *megahertz) {
    return answer(__func__, d, megahertz, clock == 1 ? strtoul(setting("FAKE_NVML_CLOCK", "1980"), NULL, 0) : 2619);
}

int nvmlDeviceGetMaxClockInfo(struct device *d, int clock, unsigned *megahertz) {
    return answer(__func__, d, megahertz, clock == 1 ? 1980 : 2619);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(struct device *d, uint64_t *reasons) {
    *reasons = 0x4; // power cap
    return failure(__func__, d);
}

int nvmlDeviceGetTotalEccErrors(struct device *d, int uncorrected, int since_manufacture, uint64_t *count) {
    *count = (uncorrected ? 1 : 3) + (since_manufacture ? 100 : 0);
    return failure(__func__, d);
}

int nvmlDeviceGetPcieThroughput(struct device *d, int received, unsigned *kilobytes) {
    return answer(__func__, d, kilobytes, received ? 2000 : 1000);
}

struct field {
    unsigned id, scope;
    int64_t time, latency;
    unsigned type, status;
    uint64_t value;
};

// NVLink's totals grow by 1 (sent) and 4 (received) KiB a microsecond.
int nvmlDeviceGetFieldValues(struct device *d, int count, struct field *fields) {
    for (struct field *f = fields; f < fields + count; f++) {
        f->status = (f->id == 138 || f->id == 139) && f->scope == UINT_MAX ? OK : UNSUPPORTED;
        f->type = 3; // unsigned long long
        f->value = microseconds(CLOCK_MONOTONIC) * (f->id == 138 ? 1 : 4);
    }
    return failure(__func__, d);
}

// Processes.

struct user {
    long gpu, pid, mebibytes, percent, percent_pid;
};

static unsigned users_of(const struct device *d, struct user users[MAX_PROCESSES]) {
    if (is_split(d) && d->instance != INSTANCES) {
        return 0;
    }
    unsigned count = 0;
    for (const char *text = setting("FAKE_NVML_PROCS", ""); *text && count < MAX_PROCESSES;) {
        long numbers[5] = {0};
        char separator = ':';
        for (int i = 0; i < 5 && separator == ':'; i++) {
            char *end = NULL;
            numbers[i] = strtol(text, &end, 10);
            separator = *end;
            text = end + (separator != 0);
        }
        if (numbers[0] == d->index) {
            users[count++] =
                (struct user){numbers[0], numbers[1], numbers[2], numbers[3], numbers[4] ? numbers[4] : numbers[1]};
        }
    }
    return count;
}

static int list_processes(const char *function, struct device *d, unsigned *count, uint64_t *words, size_t stride) {
    struct user users[MAX_PROCESSES];
    unsigned room = *count;
    int status = answer(function, d, count, users_of(d, users));
    if (status != OK || room < *count) {
        return status ? status : TOO_SMALL;
    }
    for (unsigned i = 0; i < *count; i++, words += stride) {
        memset(words, 0xff, stride * sizeof *words);
        words[0] = users[i].pid;
        words[1] = users[i].mebibytes < 0 ? UINT64_MAX : users[i].mebibytes * MIB;
    }
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(struct device *d, unsigned *count, uint64_t *entries) {
    return list_processes(__func__, d, count, entries, 3);
}

struct utilization {
    unsigned pid;
    uint64_t time;
    unsigned sm, memory, encoder, decoder;
};

int nvmlDeviceGetProcessUtilization(struct device *d, struct utilization *samples, unsigned *count, uint64_t since) {
    int status = is_split(d) ? UNSUPPORTED : failure(__func__, d);
    if (status != OK) {
        return status;
    }
    if (!samples || *count < MAX_PROCESSES) {
        *count = MAX_PROCESSES;
        return TOO_SMALL;
    }
    struct user users[MAX_PROCESSES];
    uint64_t now = microseconds(CLOCK_REALTIME);
    unsigned listed = users_of(d, users);
    *count = 0;
    for (unsigned i = 0; i < listed && since < now; i++) {
        if (users[i].percent > 0) {
            samples[(*count)++] = (struct utilization){users[i].percent_pid, now, users[i].percent, 5, 0, 0};
        }
    }
    return *count ? OK : NOT_FOUND;
}

// Xid errors.

struct event {
    struct device *device;
    uint64_t type, data;
    unsigned gpu_instance, compute_instance;
};

enum { XID_EVENT = 8 };

int nvmlEventSetCreate(void **set) {
    *set = (void *)&watched;
    return failure(__func__, NULL);
}

int nvmlDeviceRegisterEvents(struct device *d, uint64_t types, struct device **set) {
    int status = failure(__func__, d);
    if (status == OK && (types & XID_EVENT) && !*set) {
        *set = d;
    }
    return status;
}

int nvmlEventSetWait_v2(struct device **set, struct event *event, unsigned milliseconds) {
    static size_t consumed;
    const char *codes = setting("FAKE_NVML_XIDS", "");
    if (!*set || consumed >= strlen(codes)) {
        usleep(milliseconds * 1000);
        return TIMEOUT;
    }
    char *end = NULL;
    *event = (struct event){*set, XID_EVENT, strtoul(codes + consumed, &end, 10), UINT_MAX, UINT_MAX};
    consumed = end - codes + 1;
    return OK;
}

#ifndef OLD_DRIVER

int nvmlDeviceGetComputeRunningProcesses_v3(struct device *d, unsigned *count, uint64_t *entries) {
    size_t stride = strcmp(setting("FAKE_NVML_DRIVER", ""), "535.54.03") == 0 ? 4 : 3;
    return list_processes(__func__, d, count, entries, stride);
}

struct memory {
    unsigned version;
    uint64_t total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(struct device *d, struct memory *m) {
    if (m->version != (sizeof *m | 2U << 24)) {
        return WRONG_VERSION;
    }
    *m = d->instance ? (struct memory){m->version, 40 * GIB, 0, 30 * GIB, 10 * GIB}
                     : (struct memory){m->version, 80 * GIB, GIB, 18 * GIB, 61 * GIB};
    return failure(__func__, d);
}

int nvmlDeviceGetCurrentClocksEventReasons(struct device *d, uint64_t *reasons) {
    *reasons = strtoul(setting("FAKE_NVML_REASONS", "4"), NULL, 0);
    return failure(__func__, d);
}

// GPM. A sample is the time at which it was taken.

struct gpm_query {
    unsigned version, count;
    uint64_t *earlier, *later;
    struct {
        unsigned id, status;
        double value;
        const char *labels[3];
    } metrics[];
};

int nvmlGpmQueryDeviceSupport(struct device *d, unsigned version_supported[2]) {
    return version_supported[0] == 1 ? answer(__func__, d, &version_supported[1], 1) : WRONG_VERSION;
}

int nvmlGpmSampleAlloc(uint64_t **sample) {
    *sample = calloc(1, sizeof **sample);
    return OK;
}

int nvmlGpmSampleGet(struct device *d, uint64_t *sample) {
    *sample = microseconds(CLOCK_MONOTONIC);
    return is_split(d) ? UNSUPPORTED : failure(__func__, d);
}

int nvmlGpmMigSampleGet(struct device *d, unsigned instance, uint64_t *sample) {
    *sample = microseconds(CLOCK_MONOTONIC);
    return d->instance || instance < 1 || instance > INSTANCES ? INVALID : failure(__func__, d);
}

int nvmlGpmMetricsGet(struct gpm_query *query) {
    static const double by_id[64] = {
        [1] = 69.6, [2] = 58.4, [3] = 27.2, [5] = 40.6, [10] = 35, [20] = 120, [21] = 950, [60] = 3000, [61] = 2000,
    };
    if (query->version != 1 || *query->earlier == 0 || *query->later < *query->earlier + 100000) {
        return INVALID;
    }
    for (unsigned i = 0; i < query->count; i++) {
        unsigned id = query->metrics[i].id;
        query->metrics[i].value = id < 64 ? by_id[id] : 0;
        query->metrics[i].status = query->metrics[i].value > 0 ? OK : UNSUPPORTED;
    }
    return failure(__func__, NULL);
}

#endif
