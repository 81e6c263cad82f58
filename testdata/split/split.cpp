// Spends 60, 30 and 10 percent of its time under w60, w30 and w10.
#include <cstdio>
#include <functional>
#include <string>

#define KEEP __attribute__((noinline))

static volatile unsigned long sink;

// The destructor after each call gives the frames exception tables, and stops calls from becoming jumps.
struct Tally {
    explicit Tally(unsigned long amount) : amount(amount) {}
    Tally(const Tally &) = delete;
    Tally &operator=(const Tally &) = delete;
    ~Tally() { sink = sink + amount; }
    unsigned long amount;
};

KEEP void spin(unsigned long rounds) {
    for (unsigned long i = 0; i < rounds; i++) {
        sink = sink + i;
    }
}

KEEP void w60() {
    const Tally tally(60);
    spin(600000);
}

KEEP void w30() {
    const Tally tally(30);
    spin(300000);
}

KEEP void w10() {
    const Tally tally(10);
    spin(100000);
}

KEEP void step() {
    const Tally tally(1);
    w60();
    w30();
    w10();
}

KEEP void root_loop(const std::function<void()> &body) {
    for (;;) {
        body();
    }
}

int main() {
    const std::string ready = "ready";
    std::puts(ready.c_str());
    std::fflush(stdout);
    root_loop(step);
}
