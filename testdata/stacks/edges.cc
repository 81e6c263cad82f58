// Keeps busy, under a function named for its first argument, where stacks change in unusual ways.
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <string>

#define KEEP extern "C" __attribute__((noinline))

namespace {
volatile unsigned long sink;
volatile bool running = true;
char **arguments;
}  // namespace

KEEP void spin(unsigned long rounds) {
    for (unsigned long i = 0; i < rounds; i++) {
        sink = sink + i;
    }
}

KEEP void for_ever() {
    while (running) {
        spin(100000);
    }
}

// The work after each call stops the compiler from turning it into a jump, or merging the functions.
#define AFTER sink = sink + __LINE__

KEEP void thrower(int depth) {
    const std::string cleaned(100, 'x');
    if (depth == 0) {
        throw std::runtime_error(cleaned);
    }
    thrower(depth - 1);
}

KEEP void exceptions() {
    while (running) {
        try {
            thrower(5);
        } catch (const std::exception &) {
            AFTER;
        }
    }
}

KEEP void reloading() {
    while (running) {
        void *library = dlopen(arguments[2], RTLD_LAZY);
        reinterpret_cast<void (*)()>(dlsym(library, "step"))();
        dlclose(library);
    }
}

KEEP void call_library(void *library) {
    reinterpret_cast<void (*)()>(dlsym(library, "root_loop"))();
    AFTER;
}

KEEP void unlinked() {
    void *library = dlopen(arguments[2], RTLD_NOW);
    unlink(arguments[2]);
    call_library(library);
    AFTER;
}

KEEP void from_memory() {
    static char bytes[1 << 20];
    FILE *file = fopen(arguments[2], "rb");
    const int fd = memfd_create("plugin", 0);
    if (file == nullptr || write(fd, bytes, fread(bytes, 1, sizeof bytes, file)) < 0) {
        abort();
    }
    fclose(file);
    void *library = dlopen(("/proc/self/fd/" + std::to_string(fd)).c_str(), RTLD_NOW);
    close(fd);
    call_library(library);
    AFTER;
}

KEEP void other_namespace() {
    call_library(dlmopen(LM_ID_NEWLM, arguments[2], RTLD_NOW));
    AFTER;
}

KEEP void handle(int number, void (*handler)(int), int flags) {
    static char alternate[256 << 10];
    const stack_t stack = {.ss_sp = alternate, .ss_flags = 0, .ss_size = sizeof alternate};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    sigaction(number, &action, nullptr);
}

KEEP void lasting_handler(int /*number*/) {
    for_ever();
    AFTER;
}

KEEP void raising_handler(int /*number*/) {
    raise(SIGUSR2);
    AFTER;
}

KEEP void nested_signals() {
    handle(SIGUSR1, raising_handler, SA_ONSTACK);
    handle(SIGUSR2, lasting_handler, SA_ONSTACK);
    raise(SIGUSR1);
    AFTER;
}

KEEP void brief_handler(int /*number*/) {
    spin(500000);
    AFTER;
}

KEEP void timer() {
    handle(SIGALRM, brief_handler, 0);
    const itimerval every = {{0, 4000}, {0, 4000}};
    setitimer(ITIMER_REAL, &every, nullptr);
    for_ever();
    AFTER;
}

KEEP void null_call() {
    static void (*volatile nothing)();
    handle(SIGSEGV, lasting_handler, 0);
    nothing();  // NOLINT(clang-analyzer-core.CallAndMessage): the fault is the scene
    AFTER;
}

KEEP void at_exit() {
    atexit([] { lasting_handler(0); });
    exit(0);
}

KEEP void *thread_main(void *unused) {
    for_ever();
    AFTER;
    return unused;
}

KEEP void own_stack() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, aligned_alloc(4096, 1 << 16), 1 << 16);
    pthread_t thread;
    pthread_create(&thread, &attributes, thread_main, nullptr);
    pthread_join(thread, nullptr);
}

KEEP void bare_clone() {
    static char stack[1 << 16];
    clone([](void *) { return thread_main(nullptr) == nullptr ? 0 : 1; }, stack + sizeof stack, CLONE_VM | SIGCHLD, nullptr);
    pause();
}

KEEP void exec_from_thread() {
    pthread_t thread;
    pthread_create(
        &thread, nullptr,
        [](void *unused) {
            spin(300000000);
            execv(arguments[2], &arguments[2]);
            return unused;
        },
        nullptr);
    pthread_join(thread, nullptr);
}

KEEP void fibers() {
    static char stack[1 << 16];
    static ucontext_t scheduler;
    static ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = sizeof stack};
    makecontext(
        &fiber,
        [] {
            while (running) {
                spin(2000);
                swapcontext(&fiber, &scheduler);
            }
        },
        0);
    while (running) {
        spin(2000);
        swapcontext(&scheduler, &fiber);
    }
}

KEEP void clocks() {
    for (timespec now{}; running; AFTER) {
        clock_gettime(CLOCK_REALTIME, &now);
        timeval day{};
        gettimeofday(&day, nullptr);
        sink = sink + time(nullptr) + sched_getcpu();
    }
}

KEEP void odd_name() {
    prctl(PR_SET_NAME, "a) R;b\n\x1b[2J\xe6\x95");
    for_ever();
    AFTER;
}

int main(int argc, char **argv) {
    arguments = argv;
    auto *scene = reinterpret_cast<void (*)()>(argc > 1 ? dlsym(RTLD_DEFAULT, argv[1]) : nullptr);
    if (scene == nullptr) {
        return 1;
    }
    puts("ready");
    fflush(stdout);
    scene();
    AFTER;
    return 0;
}
