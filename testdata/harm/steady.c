// A program that checks, for ever, that nothing has disturbed it. Each argument names the job of one thread; the first
// is the main thread's. It prints "ok" when every job has made progress, and otherwise what went wrong.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#ifndef BARE // neither libpthread nor libdl
#include <dlfcn.h>
#endif

enum { MAX_JOBS = 16, MILLISECOND = 1000000 };

static volatile long rounds[MAX_JOBS];
static int job_count;
static char **job_names;

static void say(const char *line) { (void)!write(1, line, strlen(line)); }

static void check(int good, const char *what) {
    if (!good) {
        (void)dprintf(1, "%s (errno %d)\n", what, errno);
        _exit(1);
    }
}

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000 * MILLISECOND + t.tv_nsec;
}

#ifdef __aarch64__
#include <sys/auxv.h>

// The longest vectors have 256 bytes.
struct state {
    uint64_t general[30], flags, control, predicates[16 * 4], vectors[32 * 32];
};

// Loads `in` into the registers, spins without touching them, and stores them in `out`. It uses SVE if asked.
void hold(const struct state *in, struct state *out, unsigned long scalable);
#define EACH_16 "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define EACH_30 EACH_16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29"
__asm__(".text\n.arch_extension sve\n.globl hold\n.type hold, @function\n"
        ".macro move op, scalable\n"
        " add x3, x30, #256; add x4, x30, #768; cbz \\scalable, 8f\n"
        " .irp n, " EACH_16 "\n \\op p\\n, [x3, #\\n, mul vl]\n.endr\n"
        " .irp n, " EACH_30 ",30,31\n \\op z\\n, [x4, #\\n, mul vl]\n.endr\n b 9f\n"
        "8: .irp n, " EACH_30 ",30,31\n \\op q\\n, [x4, #16*\\n]\n.endr\n9:\n"
        ".endm\n"
        "hold: .cfi_startproc\n sub sp, sp, #176; .cfi_adjust_cfa_offset 176; stp x1, x2, [sp]\n"
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n str x\\n, [sp, #8*\\n-136]; .cfi_rel_offset \\n, 8*\\n-136\n.endr\n"
        ".irp n, 8,9,10,11,12,13,14,15\n str d\\n, [sp, #8*\\n+48]\n.endr\n"
        "mov x30, x0; move ldr, x2; ldp x3, x4, [x30, #240]; msr nzcv, x3; msr fpcr, x4\n"
        ".irp n, " EACH_30 "\n ldr x\\n, [x30, #8*\\n]\n.endr\n"
        "mov x30, #0x200000\n1: sub x30, x30, #1; cbnz x30, 1b\n"
        "ldr x30, [sp]\n.irp n, " EACH_30 "\n str x\\n, [x30, #8*\\n]\n.endr\n"
        "mrs x3, nzcv; mrs x4, fpcr; stp x3, x4, [x30, #240]; msr fpcr, xzr; ldr x2, [sp, #8]; move str, x2\n"
        ".irp n, 8,9,10,11,12,13,14,15\n ldr d\\n, [sp, #8*\\n+48]\n.endr\n"
        ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30\n ldr x\\n, [sp, #8*\\n-136]; .cfi_restore \\n\n.endr\n"
        "add sp, sp, #176; .cfi_adjust_cfa_offset -176\n ret\n.cfi_endproc\n.size hold, .-hold\n");

static void registers(void) {
    static __thread uint64_t seed = 1;
    struct state in, out;
    for (size_t i = 0; i < sizeof in / 8; i++) {
        ((uint64_t *)&in)[i] = seed = seed * 6364136223846793005U + 1;
    }
    in.flags &= 0xf0000000;
    in.control &= 0xc00000; // a rounding mode
    out = in;
    memset(&out, 0, 256);
    errno = EXDEV;
    hold(&in, &out, seed >> 63 ? getauxval(AT_HWCAP) & HWCAP_SVE : 0);
    check(errno == EXDEV, "errno changed");
    check(memcmp(&in, &out, sizeof in) == 0, "registers changed");
}
#else
struct state {
    uint64_t vectors[16][4], general[14], red_zone[16], flags, x87;
    uint32_t mxcsr, unused;
};

// Loads `in` into the registers and the red zone, spins without touching them, and stores them in `out`.
void hold(const struct state *in, struct state *out);
__asm__(".text\n.globl hold\n.type hold, @function\nhold: .cfi_startproc\n"
        ".irp r, rbx, rbp, r12, r13, r14, r15, rsi\n push %\\r; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %\\r, 0\n.endr\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vmovdqu \\n*32(%rdi), %ymm\\n\n.endr\n"
        "fldl 760(%rdi); ldmxcsr 768(%rdi); push 752(%rdi); popfq\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n mov 624+\\n*8(%rdi), %rax; mov %rax, -128+\\n*8(%rsp)\n.endr\n"
        ".set at, 512\n.irp r, rax, rdx, rbx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rdi\n mov at(%rdi), %\\r; .set at, at+8\n.endr\n"
        "mov $2000000, %ecx\n1: loop 1b\n"
        "mov (%rsp), %rcx\n"
        ".set at, 512\n.irp r, rax, rdx, rbx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rdi\n mov %\\r, at(%rcx); .set at, at+8\n.endr\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n mov -128+\\n*8(%rsp), %rax; mov %rax, 624+\\n*8(%rcx); vmovdqu %ymm\\n, \\n*32(%rcx)\n.endr\n"
        "pushfq; pop 752(%rcx); cld; fstpl 760(%rcx); stmxcsr 768(%rcx); movl $0x1f80, -8(%rsp); ldmxcsr -8(%rsp); vzeroupper\n"
        ".irp r, rsi, r15, r14, r13, r12, rbp, rbx\n pop %\\r; .cfi_adjust_cfa_offset -8\n.endr\n"
        "ret\n.cfi_endproc\n.size hold, .-hold\n");

static void registers(void) {
    static __thread uint64_t seed = 1;
    struct state in, out = {0};
    for (size_t i = 0; i < sizeof in / 8; i++) {
        ((uint64_t *)&in)[i] = seed = seed * 6364136223846793005U + 1;
    }
    in.flags = 0x202 | (in.flags & 0xcd5);         // the arithmetic flags, and direction
    in.x87 = 0x3ff0000000000000U | (in.x87 >> 12); // between 1 and 2
    in.mxcsr = 0x1f80 | (in.mxcsr & 0x6000);       // a rounding mode
    in.unused = 0;
    errno = EXDEV;
    hold(&in, &out);
    check(errno == EXDEV, "errno changed");
    check(memcmp(&in, &out, sizeof in) == 0, "registers changed");
}
#endif

static void wait_epoll(void) {
    struct epoll_event event;
    int fd = epoll_create1(0);
    check(epoll_wait(fd, &event, 1, 5) == 0, "epoll_wait failed");
    close(fd);
}

static void wait_recv(void) {
    int pair[2];
    char byte;
    struct timeval limit = {0, 5000};
    check(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0, "socketpair failed");
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    check(recv(pair[0], &byte, 1, 0) < 0 && errno == EAGAIN, "recv failed");
    close(pair[0]);
    close(pair[1]);
}

static void wait_signal(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    check(sigtimedwait(&set, NULL, &(struct timespec){0, 5L * MILLISECOND}) < 0 && errno == EAGAIN, "sigtimedwait failed");
}

static void wait_masked(void) {
    sigset_t none;
    sigemptyset(&none);
    check(ppoll(NULL, 0, &(struct timespec){0, 5L * MILLISECOND}, &none) == 0, "ppoll failed");
}

static void nap(void) {
    long start = now();
    check(nanosleep(&(struct timespec){0, 60L * MILLISECOND}, NULL) == 0, "nanosleep failed");
    check(poll(NULL, 0, 60) == 0, "poll failed");
    check(now() - start >= 120L * MILLISECOND, "woke early");
}

static void wait_for_handler(void) { check(pause() < 0 && errno == EINTR, "pause failed"); }

static void read_line(void) {
    char line[16];
    check(fgets(line, sizeof line, stdin) != NULL, "fgets failed");
}

static void allocate(void) {
    unsigned char *blocks[64];
    for (int i = 0; i < 64; i++) {
        check((blocks[i] = malloc(2000 + i * 100)) != NULL, "malloc failed");
        blocks[i][1999] = i;
    }
    for (int i = 0; i < 64; i++) {
        check(blocks[i][1999] == i, "the heap is corrupt");
        free(blocks[i]);
    }
}

#ifndef BARE
static void load_and_unload(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    check(library != NULL && dlclose(library) == 0, "dlopen failed");
    for (volatile int i = 0; i < 100000; i++) {
    }
}

static void keep_dlerror(void) {
    check(dlopen("libabsent.so", RTLD_NOW) == NULL, "dlopen succeeded");
    poll(NULL, 0, 5);
    const char *message = dlerror();
    check(message != NULL && strstr(message, "libabsent") != NULL, "dlerror was lost");
}

#if __has_include(<sys/rseq.h>) && defined(__GLIBC__)
#define SEQUENCES
extern const long __rseq_offset;

// Spins in an rseq critical section. The kernel clears the descriptor when it preempts one, so the section must
// never see that.
static void sequence(void) {
    int sound = 1;
#ifdef __aarch64__
    __asm__ volatile(".pushsection .data.rel.ro, \"aw\"; .balign 32\n"
                     "0: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
                     "mov x9, #3000; adrp x10, 0b; add x10, x10, :lo12:0b; str x10, [%1, #8]\n"
                     "1: sub x9, x9, #1; cbz x9, 3f; ldr x11, [%1, #8]; cmp x10, x11; b.eq 1b\n"
                     "2: mov %w0, #0; b 3f; .inst 0xd428bc00\n"
                     "3:\n"
                     : "+r"(sound)
                     : "r"((char *)__builtin_thread_pointer() + __rseq_offset)
                     : "x9", "x10", "x11", "cc", "memory");
#else
    __asm__ volatile(".pushsection .data.rel.ro, \"aw\"; .balign 32\n"
                     "0: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
                     "mov $3000, %%ecx; lea 0b(%%rip), %%rax; mov %%rax, %%fs:8(%1)\n"
                     "1: dec %%ecx; jz 3f; cmp %%rax, %%fs:8(%1); je 1b\n"
                     "2: xor %0, %0; jmp 3f; .long 0x53053053\n"
                     "3:\n"
                     : "+r"(sound)
                     : "r"(__rseq_offset)
                     : "rax", "rcx", "memory");
#endif
    check(sound, "a critical section went on after preemption");
    for (volatile int i = 0; i < 500; i++) {
    }
}
#endif

static void wait_semaphore(void) {
    sem_t never;
    long end = time(NULL) * 1000 * MILLISECOND + 1100L * MILLISECOND;
    sem_init(&never, 0, 0);
    struct timespec limit = {end / (1000L * MILLISECOND), end % (1000L * MILLISECOND)};
    check(sem_timedwait(&never, &limit) < 0 && errno == ETIMEDOUT, "sem_timedwait failed");
}
#endif

static const struct {
    const char *name;
    void (*run)(void);
} jobs[] = {
    {"registers", registers}, {"epoll", wait_epoll}, {"recv", wait_recv}, {"sigwait", wait_signal},
    {"masked", wait_masked},  {"sleep", nap},        {"pause", wait_for_handler}, {"fgets", read_line},
    {"malloc", allocate},
#ifndef BARE
    {"dlopen", load_and_unload}, {"dlerror", keep_dlerror}, {"semaphore", wait_semaphore},
#endif
#ifdef SEQUENCES
    {"rseq", sequence},
#endif
};

// The main thread's job speaks for all.
static void report(void) {
    static long reported[MAX_JOBS], last;
    for (int i = 0; i < job_count; i++) {
        if (rounds[i] == reported[i]) {
            return;
        }
    }
    if (now() - last > 10L * MILLISECOND || strcmp(job_names[0], "pause") == 0 || strcmp(job_names[0], "fgets") == 0) {
        for (int i = 0; i < job_count; i++) {
            reported[i] = rounds[i];
        }
        last = now();
        say("ok\n");
    }
}

static void *work(void *argument) {
    intptr_t index = (intptr_t)argument;
    size_t job = 0;
    while (strcmp(jobs[job].name, job_names[index]) != 0) {
        check(++job < sizeof jobs / sizeof *jobs, "no such job");
    }
    for (;; rounds[index]++) {
        uint64_t before[16] = {0}, after[16] = {0};
        sigprocmask(SIG_BLOCK, NULL, (sigset_t *)before);
        if (index == 0) {
            report();
        }
        jobs[job].run();
        sigprocmask(SIG_BLOCK, NULL, (sigset_t *)after);
        check(before[0] == after[0], "the signal mask changed");
    }
    return NULL;
}

static void handle(int signal) { (void)signal; }

int main(int argc, char **argv) {
    job_count = argc - 1;
    job_names = argv + 1;
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    sigaddset(&action.sa_mask, SIGUSR2);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
#ifndef BARE
    for (intptr_t i = 1; i < job_count; i++) {
        pthread_t thread;
        check(pthread_create(&thread, NULL, work, (void *)i) == 0, "pthread_create failed");
    }
#endif
    say("ready\n");
    work(0);
}
