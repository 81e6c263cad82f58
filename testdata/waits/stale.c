// Sleeps in a function whose variables still hold the frames of earlier calls.
#include <stdio.h>
#include <unistd.h>

static void descend(int depth) { // NOLINT(misc-no-recursion)
    if (depth > 0) {
        descend(depth - 1);
    }
}

static void asleep(void) {
    volatile char untouched[512];
    (void)untouched;
    pause();
}

int main(void) {
    puts("ready");
    (void)fflush(stdout);
    descend(32);
    asleep();
    return 0;
}
