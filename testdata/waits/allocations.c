// Allocates and frees without end. It answers each line with the pairs of calls so far and its CPU time in nanoseconds.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCH = 10000 };

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (long pairs = BATCH;; pairs += BATCH) {
        for (int i = 0; i < BATCH; i++) {
            void *volatile block = malloc(100);
            free(block);
        }
        if (poll(&(struct pollfd){.events = POLLIN}, 1, 0) > 0) {
            struct timespec used;
            if (getchar() == EOF || clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used)) {
                return 0;
            }
            printf("%ld %ld\n", pairs, (used.tv_sec * 1000000000L) + used.tv_nsec);
        }
    }
}
