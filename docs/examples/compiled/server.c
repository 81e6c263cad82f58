// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Runs limit.bpf.c with no xtop and no JIT. limit.h and limit.o come from xtop bpf compile.
#include <inttypes.h>
#include <stdio.h>

#include "limit.h"

struct request {
    uint32_t client, bytes;
};

int main(void) {
    const struct request requests[] = {{7, 300}, {8, 100}, {7, 300}, {7, 200}};
    int admitted = 0;
    for (int i = 0; i < 4; i++) {
        admitted += (int)limit_admit(&requests[i], NULL);
    }
    printf("admitted %d of %" PRIu64 "\n", admitted, limit_bss()->requests);

    uint32_t client;
    uint64_t bytes;
    for (int end = limit_used_next_key(NULL, &client); !end; end = limit_used_next_key(&client, &client)) {
        if (limit_used_lookup(&client, &bytes) == 0) {
            printf("client %" PRIu32 " used %" PRIu64 "\n", client, bytes);
        }
    }
    for (struct request denied; limit_denied_read(&denied, sizeof denied) >= 0;) {
        printf("denied %" PRIu32 " to client %" PRIu32 "\n", denied.bytes, denied.client);
    }
}
