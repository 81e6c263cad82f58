// Answers a line such as "read 100000" by doing that so many times, and printing the CPU time of each in nanoseconds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define PAGES 256

static double cpu_time(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return ((double)t.tv_sec * 1e9) + (double)t.tv_nsec;
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY);
    volatile char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        long count = strtol(line + strcspn(line, " "), NULL, 10);
        double began = cpu_time();
        for (long i = 0; i < count; i++) {
            char byte;
            if (line[0] == 'g') {
                getppid();
            } else if (line[0] == 'r' && pread(zero, &byte, 1, 0) < 0) {
                return 1;
            } else if (line[0] == 'f') {
                if (i % PAGES == 0) {
                    madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED);
                }
                memory[i % PAGES * PAGE] = 1;
            }
        }
        printf("%.1f\n", (cpu_time() - began) / (double)count);
    }
}
