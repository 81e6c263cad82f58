// Serves as many requests as each line of input says. The fourth sleeps for 100 ms. NVTX's functions are our own.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

struct attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    uint32_t message_type;
    const char *message;
};

static volatile int depth;

KEPT int nvtxRangePushA(const char *message) { return message ? depth++ : -1; }
KEPT int nvtxDomainRangePushEx(const void *domain, const struct attributes *event) { return domain || event ? depth++ : -1; }
KEPT int nvtxRangePop(void) { return --depth; }
KEPT int nvtxDomainRangePop(const void *domain) { return domain ? -1 : --depth; }

KEPT int receive(int request) { return request + depth; }
KEPT int reply(int request) { return request - depth; }

KEPT void handle(int request) {
    nvtxDomainRangePushEx(NULL, &(struct attributes){.message_type = 1, .message = "compute"});
    usleep(request == 3 ? 100000 : 1000);
    nvtxDomainRangePop(NULL);
}

int main(void) {
    char line[32];
    for (puts("ready"); fflush(stdout) == 0 && fgets(line, sizeof line, stdin); puts("done")) {
        for (int request = 0, n = (int)strtol(line, NULL, 10); request < n; request++) {
            (void)snprintf(line, sizeof line, "request %d", receive(request));
            nvtxRangePushA(line);
            handle(request);
            nvtxRangePop();
            reply(request);
        }
    }
    return 0;
}
