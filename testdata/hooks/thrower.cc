// For each line, it calls a function that many times. Every other call throws.
#include <cstdlib>
#include <iostream>
#include <stdexcept>

static long destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

extern "C" __attribute__((noipa)) long risky(long x) {
    Guard guard;
    if (x % 2 != 0) {
        throw std::runtime_error("odd");
    }
    return x;
}

int main() {
    std::cout << "ready" << '\n' << std::flush;
    for (long n = 0; std::cin >> n;) {
        long caught = 0;
        for (long i = 0; i < n; i++) {
            try {
                if (risky(i) != i) {
                    std::abort();
                }
            } catch (const std::runtime_error &) {
                caught++;
            }
        }
        std::cout << caught + destroyed << '\n' << std::flush;
    }
}
