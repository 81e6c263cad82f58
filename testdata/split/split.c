// Spends 60, 30 and 10 percent of its time under w60, w30 and w10.
#include <stdio.h>

#define KEEP __attribute__((noinline))

static volatile unsigned long sink;

KEEP void spin(unsigned long rounds) {
    for (unsigned long i = 0; i < rounds; i++) {
        sink += i;
    }
}

// The work after each call stops the compiler from turning it into a jump.
KEEP void w60(void) {
    spin(600000);
    sink += 60;
}

KEEP void w30(void) {
    spin(300000);
    sink += 30;
}

KEEP void w10(void) {
    spin(100000);
    sink += 10;
}

KEEP void step(void) {
    w60();
    w30();
    w10();
    sink++;
}

KEEP void root_loop(void) {
    for (;;) {
        step();
    }
}

int main(void) {
    puts("ready");
    fflush(stdout);
    root_loop();
    return 0;
}
