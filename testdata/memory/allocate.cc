// Allocates known amounts in known functions. It does what each line of input names, and answers "done".
#include <dlfcn.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#define SCENE extern "C" __attribute__((noinline)) void

constexpr size_t MIB = 1 << 20;

// Keeps the compiler from dropping an allocation, or from making it a tail call.
template <typename T> static inline __attribute__((always_inline)) T *used(T *p) {
    asm volatile("" : "+r"(p) : : "memory");
    return p;
}

struct alignas(256) Aligned {
    char bytes[9 * MIB];
};

// NOLINTBEGIN(clang-analyzer-unix.Malloc, clang-analyzer-cplusplus.NewDeleteLeaks, bugprone-empty-catch): the leaks are the point
SCENE by_malloc() { used(malloc(1 * MIB)); }
SCENE by_calloc() { used(calloc(1024, 2048)); }
SCENE by_realloc() { used(realloc(used(realloc(used<void>(nullptr), 1 * MIB)), 3 * MIB)); }
SCENE by_posix_memalign() {
    void *p = nullptr;
    used(posix_memalign(&p, 64, 4 * MIB) ? nullptr : p);
}
SCENE by_aligned_alloc() { used(aligned_alloc(4096, 5 * MIB)); }
SCENE by_valloc() { used(valloc(6 * MIB)); }
SCENE by_new() { used(new char[7 * MIB]); }
SCENE by_nothrow_new() { used(new (std::nothrow) char[8 * MIB]); }
SCENE by_aligned_new() { used(new Aligned); }

SCENE given_back() {
    free(used(malloc(1 * MIB)));
    delete[] used(new char[2 * MIB]);
    delete used(new Aligned);
    pthread_t other;
    pthread_create(&other, nullptr, [](void *p) -> void * { return free(p), nullptr; }, used(malloc(4 * MIB)));
    used(&other + pthread_join(other, nullptr));
}

SCENE refused() {
    void *p = nullptr;
    used(posix_memalign(&p, 3, MIB) ? nullptr : p);
    volatile size_t too_much = 1ULL << 62;
    used(malloc(too_much));
    try {
        used(new char[too_much]);
    } catch (const std::bad_alloc &) {
    }
}

SCENE three_quarters() { free(used(malloc(96))); }
SCENE one_quarter() { free(used(malloc(32))); }
// NOLINTEND(clang-analyzer-unix.Malloc, clang-analyzer-cplusplus.NewDeleteLeaks, bugprone-empty-catch)

static void churn(int rounds) {
    for (int i = 0; i < rounds; i++) {
        three_quarters();
        one_quarter();
    }
}

static void *driver;

template <typename... Arguments> static int cuda(const char *name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...);
}

SCENE on_device() {
    uint64_t kept = 0;
    uint64_t freed = 0;
    cuda("cuMemAlloc_v2", &kept, 3 * MIB);
    cuda("cuMemAlloc_v2", &freed, size_t{1000});
    cuda("cuMemFree_v2", freed);
    used(&kept);
}

static void play(const char *scene) {
    if (!strcmp(scene, "kinds")) {
        by_malloc(), by_calloc(), by_realloc(), by_posix_memalign(), by_aligned_alloc(), by_valloc();
        by_new(), by_nothrow_new(), by_aligned_new(), refused(), given_back();
    } else if (!strcmp(scene, "one")) {
        by_malloc();
    } else if (!strcmp(scene, "churn")) {
        churn(500000);
    } else if (!strcmp(scene, "storm")) { // until the next line
        for (pollfd input = {0, POLLIN, 0}; poll(&input, 1, 0) == 0;) {
            churn(10000);
        }
    } else if (!strcmp(scene, "cuda")) {
        int device = 0;
        void *context = nullptr;
        driver = dlopen("libcuda.so.1", RTLD_NOW);
        if (!driver || cuda("cuInit", 0) || cuda("cuDevicePrimaryCtxRetain", &context, device) || cuda("cuCtxSetCurrent", context)) {
            exit(1);
        }
    } else if (!strcmp(scene, "device")) {
        on_device();
    }
}

int main() {
    setvbuf(stdin, nullptr, _IONBF, 0);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    puts("ready");
    for (char scene[16]; scanf("%15s%*c", scene) == 1; puts("done")) {
        play(scene);
    }
}
