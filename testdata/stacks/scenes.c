// Keeps busy in the awkward place that its first argument names.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile unsigned long sink;
static volatile int running = 1;

KEEP void ready(void) {
    puts("ready");
    fflush(stdout);
}

KEEP void spin(void) {
    while (running) {
        sink++;
    }
}

KEEP void settle(void) {
    ready();
    spin();
    sink++;
}

KEEP void descend(long depth) {
    if (depth > 1) {
        descend(depth - 1);
    } else {
        settle();
    }
    sink++;
}

KEEP void big_frame(void) {
    volatile char locals[300 << 10];
    locals[sink % sizeof locals] = 1;
    settle();
    sink += locals[0];
}

KEEP void handler(int number) {
    if (number == SIGUSR1) {
        settle();
    }
    sink++;
}

KEEP void interrupted(int number, int flags) {
    static char alternate[64 << 10];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(number);
    sink++;
}

KEEP void read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    sink += (unsigned long)now.tv_nsec;
}

KEEP void touch(volatile char *a, volatile char *b) { *a = *b = 1; }

// Over-aligned locals beside alloca make GCC describe the frame with expressions.
KEEP void realigned(void) {
    _Alignas(64) volatile char aligned[64];
    touch(aligned, alloca(1 + sink % 64));
    sink++;
}

static int compare(const void *a, const void *b) { return memcmp(a, b, 1); }

// Passes through prologues, epilogues, the PLT, the vDSO, libc and a signal handler.
KEEP void variety(void) {
    char text[32];
    snprintf(text, sizeof text, "%lu", sink % 1000);
    qsort(text, strlen(text), 1, compare);
    realigned();
    read_clock();
    interrupted(SIGUSR2, SA_ONSTACK);
    sink++;
}

KEEP void finish(void) { sink++; }

KEEP void generated(const unsigned char *code, size_t size) {
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, size);
    __builtin___clear_cache(page, (char *)page + size);
    ((void (*)(void (*)(void)))page)(settle);
    sink++;
}

KEEP void *worker(void *unused) {
    settle();
    return unused;
}

#ifdef __GLIBC__
KEEP void coroutine(void) {
    static char stack[64 << 10];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    context.uc_link = NULL;
    makecontext(&context, settle, 0);
    setcontext(&context);
}
#else
void coroutine(void) {}
#endif

KEEP void hold(void) {
    ready();
    getchar();
    sink++;
}

// Two paths of the same depth, taken in turn for each line of input.
KEEP void nested_left(long depth) {
    volatile char locals[1024];
    depth > 0 ? nested_left(depth - 1) : hold();
    locals[0] = 1;
    sink += locals[0];
}

KEEP void nested_right(long depth) {
    volatile char locals[1024];
    depth > 0 ? nested_right(depth - 1) : hold();
    locals[0] = 2;
    sink += locals[0];
}

int main(int argc, char **argv) {
    const char *scene = argc > 1 ? argv[1] : "";
    if (strcmp(scene, "deep") == 0) {
        descend(strtol(argv[2], NULL, 10));
    } else if (strcmp(scene, "big") == 0) {
        big_frame();
    } else if (strcmp(scene, "signal") == 0) {
        interrupted(SIGUSR1, 0);
    } else if (strcmp(scene, "altstack") == 0) {
        interrupted(SIGUSR1, SA_ONSTACK);
    } else if (strcmp(scene, "clock") == 0) {
        for (ready(); running;) {
            read_clock();
        }
    } else if (strcmp(scene, "variety") == 0) {
        variety();
        variety();
        finish();
#ifdef __aarch64__
    } else if (strcmp(scene, "jit") == 0) { // stp x29, x30, [sp, #-48]!; mov x29, sp; blr x0; b .
        generated((const unsigned char *)"\xfd\x7b\xbd\xa9\xfd\x03\x00\x91\x00\x00\x3f\xd6\x00\x00\x00\x14", 16);
    } else if (strcmp(scene, "trampoline") == 0) { // str x30, [sp, #-16]!; blr x0; ldr x30, [sp], #16; ret
        generated((const unsigned char *)"\xfe\x0f\x1f\xf8\x00\x00\x3f\xd6\xfe\x07\x41\xf8\xc0\x03\x5f\xd6", 16);
    } else if (strcmp(scene, "opaque") == 0) { // mov x29, #0; blr x0; b .
        generated((const unsigned char *)"\x1d\x00\x80\xd2\x00\x00\x3f\xd6\x00\x00\x00\x14", 12);
#else
    } else if (strcmp(scene, "jit") == 0) { // push %rbp; mov %rsp,%rbp; sub $32,%rsp; call *%rdi; jmp .
        generated((const unsigned char *)"\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xeb\xfe", 12);
    } else if (strcmp(scene, "trampoline") == 0) { // sub $8,%rsp; call *%rdi; add $8,%rsp; ret
        generated((const unsigned char *)"\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3", 11);
    } else if (strcmp(scene, "opaque") == 0) { // xor %ebp,%ebp; push %rbp; call *%rdi; jmp .
        generated((const unsigned char *)"\x31\xed\x55\xff\xd7\xeb\xfe", 7);
#endif
    } else if (strcmp(scene, "orphan") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
        pthread_exit(NULL);
    } else if (strcmp(scene, "coroutine") == 0) {
        coroutine();
    } else if (strcmp(scene, "paths") == 0) {
        nested_left(100);
        nested_right(100);
    } else if (strcmp(scene, "exec") == 0) {
        hold();
        execv(argv[2], &argv[2]);
    } else if (strcmp(scene, "fork") == 0) {
        hold();
        pid_t child = fork();
        if (child == 0) {
            spin();
        }
        printf("%d\n", child);
        hold();
    }
    return 0;
}
