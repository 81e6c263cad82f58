void goInner(void);

static volatile unsigned long sink;

__attribute__((noinline)) void c_spin(void) {
    for (unsigned long i = 0; i < 100000; i++) {
        sink += i;
    }
}

void c_outer(void) {
    c_spin();
    goInner();
    sink++;
}
