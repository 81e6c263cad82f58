// A library for target.c to load.

static volatile long sink;

long plugged(long x) {
    sink = x;
    return sink;
}
