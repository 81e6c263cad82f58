// Calls functions a known number of times. Each argument names a scene; "wait" prints "ready" and reads a line.
#include <netdb.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define FUNCTION extern "C" __attribute__((noipa))

namespace {
volatile long sink;
std::jmp_buf escape;
} // namespace

FUNCTION long tick(long n) { return n * n + sink; }

FUNCTION long nap(long microseconds) {
    usleep(microseconds);
    return sink + 7;
}

FUNCTION long quick_caller() { return nap(100) + sink; }
FUNCTION long slow_caller() { return nap(300000) + sink; }

FUNCTION long descend(int depth) { // NOLINT(misc-no-recursion)
    sink = depth > 1 ? descend(depth - 1) : 0;
    return sink;
}

FUNCTION long risky(int n) {
    if (n % 10 == 0) {
        throw n;
    }
    if (n % 10 == 5) {
        std::longjmp(escape, 1); // NOLINT(cert-err52-cpp)
    }
    return sink + n;
}

FUNCTION void leave_for_good() {
    std::fflush(stdout);
    _exit(0);
}

namespace {

void ticks(long n) {
    for (long i = 0; i < n; i++) {
        tick(i);
    }
}

void threads(long each) {
    std::vector<std::thread> all(8);
    for (auto &thread : all) {
        thread = std::thread(ticks, each);
    }
    for (auto &thread : all) {
        thread.join();
    }
}

void risks() {
    for (volatile int i = 1; i <= 1000; i = i + 1) {
        try {
            if (setjmp(escape) == 0) { // NOLINT(cert-err52-cpp)
                risky(i);
            }
        } catch (int thrown) {
            sink = thrown;
        }
    }
}

// One child calls tick 100 times, and one runs this program again for 1,000 more.
void family(const char *self) {
    for (int i = 0; i < 2; i++) {
        if (fork() == 0) {
            if (i == 1) {
                execl(self, self, "hooked", "ticks", nullptr);
            }
            ticks(100);
            _exit(0);
        }
        wait(nullptr);
    }
}

void naps() {
    for (int i = 0; i < 20; i++) {
        i == 10 ? slow_caller() : quick_caller();
    }
}

// Numeric names are resolved without a name server.
void lookups() {
    for (const char *host : {"127.0.0.1", "127.0.0.2", "127.0.0.3"}) {
        addrinfo hints{};
        addrinfo *found = nullptr;
        hints.ai_flags = AI_NUMERICHOST;
        if (getaddrinfo(host, nullptr, &hints, &found) == 0) {
            freeaddrinfo(found);
        }
    }
}

void allocations() {
    for (int i = 0; i < 50; i++) {
        void *volatile memory = std::malloc(12345);
        std::free(memory);
        DTRACE_PROBE1(calls, freed, i % 2);
    }
}

void play(const std::string &scene, const char *self) {
    if (scene == "wait") {
        std::puts("ready");
        std::fflush(stdout);
        for (int c = 0; c != '\n' && c != EOF;) {
            c = std::getchar();
        }
    } else if (scene == "hooked") { // a new program runs for a moment before its hooks are in
        while (*reinterpret_cast<volatile unsigned char *>(tick) != 0xe9) {
            usleep(1000);
        }
    } else if (scene == "ticks") {
        ticks(1000);
    } else if (scene == "threads") {
        threads(1250000);
    } else if (scene == "forever") {
        std::puts("ready");
        std::fflush(stdout);
        for (;; usleep(1000)) {
            ticks(1);
        }
    } else if (scene == "hot") {
        for (;;) {
            ticks(1000);
        }
    } else if (scene == "recursion") {
        descend(5000);
    } else if (scene == "risks") {
        risks();
    } else if (scene == "family") {
        family(self);
    } else if (scene == "naps") {
        naps();
    } else if (scene == "lookups") {
        lookups();
    } else if (scene == "allocations") {
        allocations();
    } else if (scene == "exit") {
        leave_for_good();
    }
}

} // namespace

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        play(argv[i], argv[0]);
    }
    return 0;
}
