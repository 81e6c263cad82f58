// Inlined calls, a cold part, aliases, and assembly with and without a size. It is read, not run.
#include <stdio.h>
#include <stdlib.h>

#define INLINE static inline __attribute__((always_inline))

static volatile int sink;

INLINE void inner(int n) { sink = n * 3; }

INLINE void outer(int n) {
    for (int i = 0; i < n; i++) {
        inner(i);
    }
}

static __attribute__((noinline)) void hidden(int n) {
    outer(n);
    if (sink == -1) {
        abort();
    }
    sink++;
}

__attribute__((noinline)) void work(int n) {
    hidden(n);
    puts("worked");
    sink++;
}

void jump(int n) { hidden(n); }

extern void work_with_a_longer_name(int n) __attribute__((alias("work")));

// Discarded by --gc-sections, which leaves its debug information at address 0, over all the rest.
void unused(void) { __asm__(".fill 65536, 1, 0x90"); }

__asm__(".text\n"
        ".globl sized, unsized, _alias\n"
        ".type sized, @function\n"
        ".type _alias, @function\n"
        "_alias: sized: nop; ret\n"
        ".size sized, 2\n"
        ".size _alias, 2\n"
        ".fill 14, 1, 0xcc\n"
        "unsized: nop; nop; ret\n");

void sized(void);

int main(int argc, char **argv) {
    (void)argv;
    work(argc);
    sized();
    return 0;
}
