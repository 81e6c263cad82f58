// A program to hook. It takes a command a line, and answers each with a number. It aborts if any result is wrong.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <execinfo.h>
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore;
#endif

#define HOOKED __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "wrong at line %d\n", __LINE__), abort()))

static _Thread_local volatile long sink;

// Like most of the functions here, it returns its argument.
HOOKED long work(long x) {
    sink = x;
    sink += x;
    return sink - x;
}

HOOKED long recurse(long depth) {
    if (depth) {
        CHECK(recurse(depth - 1) == depth - 1);
    }
    return work(depth);
}

HOOKED long callee(long x) { return work(x) + work(0); }
HOOKED long tail(long x) { return sink = 0, callee(x); }
HOOKED long leap(long x) { return sink = 0, strtol(x ? "1" : "0", NULL, 10); }

static sigjmp_buf escape;

HOOKED long jump(long x) {
    if (x % 2) {
        siglongjmp(escape, 1);
    }
    return work(x);
}

HOOKED double blend(double a, double b, long c) { return (double)work(c) + a * b; }
HOOKED long identify(long id) { return work(id) + work(0); }

#ifdef __aarch64__
// Two functions whose first instructions cannot be moved, and one in which the flags and scratch registers are live.
__asm__(".text\n"
        ".globl tiny, looper, keeper\n"
        ".type tiny, %function; .type looper, %function; .type keeper, %function\n"
        "tiny: ldr d0, 1f; ret; .size tiny, . - tiny; 1: .quad 0\n"
        "looper: ldr d0, 1b; mov x1, x0; mov x0, #0; 1: add x0, x0, #1; cmp x0, x1; b.lt 1b; ret; .size looper, . - looper\n"
        // 16 bytes in, it has yet to add overflow and sign to its argument.
        "keeper: mov x16, x0; mov x17, x0; stur x0, [sp, #-8]; adds x0, x0, x0\n"
        "  cset x0, vs; cinc x0, x0, mi; ldur x1, [sp, #-8]; add x0, x0, x1; add x0, x0, x16; sub x0, x0, x17\n"
        "  ret; .size keeper, . - keeper\n");
#else
// One byte right before another function, and a loop whose head lies in the first five bytes.
__asm__(".text\n"
        ".globl tiny, looper, keeper\n"
        ".type tiny, @function; .type looper, @function; .type keeper, @function\n"
        ".p2align 4; .fill 200, 1, 0xc3\n"
        "tiny: ret; .size tiny, . - tiny\n"
        "looper: xor %eax, %eax; 1: inc %rax; cmp %rdi, %rax; jl 1b; ret; .size looper, . - looper\n"
        ".fill 200, 1, 0xc3\n"
        // 16 bytes in, the flags and both ends of the red zone are live. It returns its argument plus overflow and sign.
        "keeper: mov %rdi, %rax\n"
        "  mov %rdi, -8(%rsp); mov %rdi, -128(%rsp); add %rdi, %rax\n"
        "  mov $0, %eax; mov $0, %ecx; seto %al; sets %cl; add %rcx, %rax\n"
        "  add -8(%rsp), %rax; add -128(%rsp), %rax; sub %rdi, %rax; ret; .size keeper, . - keeper\n");
#endif
void tiny(void);
long looper(long), keeper(long);

static void *call(void *count) {
    for (long i = 0; i < (long)count; i++) {
        CHECK(work(i) == i);
    }
    return NULL;
}

static void *call_identify(void *unused) {
    identify((long)getpid() << 32 | syscall(SYS_gettid));
    return unused;
}

static atomic_long spins;

static void *spin(void *unused) {
    for (long i = 0;; i++) {
        errno = (int)i;
        CHECK(work(i) == i && tail(i) == i && recurse(3) == 3 && blend(1.5, 2, 4) == 7 && errno == (int)i);
        if (i % 1024 == 0) {
            spins++;
            CHECK(syscall(SYS_getppid) == getppid());
        }
    }
    return unused;
}

static void *wait_for_ever(void *by_epoll) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct epoll_event event;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_mutex_lock(&lock);
    by_epoll ? epoll_wait(epoll_create1(0), &event, 1, -1) : pthread_cond_wait(&never, &lock);
    CHECK(!"woken");
    return NULL;
}

// It waits on a futex for a few milliseconds at a time, which must always run out.
static void *nap(void *unused) {
    for (long i = 0;; i++) {
        int word = 0;
        struct timespec limit = {0, (3 + i % 7) * 1000000};
        CHECK(syscall(SYS_futex, &word, 0, 0, &limit) == -1 && errno == ETIMEDOUT && work(i) == i);
    }
    return unused;
}

static void cleaned(int *unused) { spins += unused != NULL; }

static void *read_for_ever(void *unused) {
    __attribute__((cleanup(cleaned))) int guard = 0;
    int ends[2];
    CHECK(pipe(ends) == 0 && read(ends[0], &guard, 1) == 7);
    return unused;
}

static volatile long alarms, leaving;

static void on_alarm(int signal) {
    long saved = sink;
    alarms += work(signal) == signal;
    sink = saved;
    if (leaving) {
        siglongjmp(escape, 1);
    }
}

// It calls work until n signals have, which either return or leave by longjmp.
static long interrupt(long n, long leave) {
    static volatile long calls;
    struct itimerval often = {{0, 200}, {0, 200}}, off = {{0, 0}, {0, 0}};
    calls = alarms = 0, leaving = leave;
    signal(SIGALRM, on_alarm);
    if (!sigsetjmp(escape, 1)) {
        setitimer(ITIMER_REAL, &often, NULL);
    }
    for (; alarms < n; calls++) {
        CHECK(work(calls) == calls);
    }
    leaving = 0;
    setitimer(ITIMER_REAL, &off, NULL);
    return calls + alarms;
}

static long start(void *(*function)(void *), long threads, long argument, int join) {
    pthread_t ids[1024];
    for (long i = 0; i < threads; i++) {
        CHECK(pthread_create(&ids[i], NULL, function, (void *)argument) == 0);
    }
    for (long i = 0; join && i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
    return threads;
}

#ifdef __GLIBC__
HOOKED long depth(void) {
    void *frames[64];
    return backtrace(frames, 64) + work(0);
}
#endif

// It installs a seccomp filter that kills the process for making a socket.
static long confine(void) {
    static const struct {
        unsigned short code;
        unsigned char yes, no;
        unsigned value;
    } filter[] = {{0x20, 0, 0, 0}, {0x15, 0, 1, SYS_socket}, {0x06, 0, 0, 0x80000000}, {0x06, 0, 0, 0x7fff0000}};
    const struct {
        unsigned short length;
        const void *filter;
    } program = {4, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) | prctl(PR_SET_SECCOMP, 2, &program);
}

static long flood(const char *path) {
    static char bytes[1 << 20];
    int fd = open(path, O_WRONLY);
    long written = write(fd, bytes, sizeof bytes);
    close(fd);
    return written;
}

static long once(const char *command, long i, const char *text) {
    if (!strcmp(command, "tail")) {
        CHECK(tail(i) == i && callee(i) == i && leap(i % 2) == i % 2 && strtol("5", NULL, 10) == 5);
    } else if (!strcmp(command, "jump")) {
        if (!sigsetjmp(escape, 0)) {
            jump(i);
        }
    } else if (!strcmp(command, "odd")) {
        tiny();
        CHECK(looper(5) == 5);
    } else if (!strcmp(command, "keep")) {
        CHECK(keeper(1) == 1 && keeper(-1) == 0 && keeper(1L << 62) == (1L << 62) + 2);
    } else if (!strcmp(command, "identify")) {
        start(call_identify, 1, 0, 1);
        call_identify(NULL);
        if (fork() == 0) {
            call_identify(NULL);
            _exit(0);
        }
        wait(NULL);
    } else if (!strcmp(command, "syscall")) {
        // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): the call is meant to fail
        CHECK(getppid() > 0 && syscall(SYS_getppid) > 0 && syscall(SYS_getuid) >= 0 && close(-5) == -1 && errno == EBADF);
    } else if (!strcmp(command, "system")) {
        CHECK(system("exit 3") == 3 << 8);
    } else if (!strcmp(command, "cancel")) {
        pthread_t reader;
        pthread_create(&reader, NULL, read_for_ever, NULL);
        usleep(500);
        pthread_cancel(reader);
        pthread_join(reader, NULL);
        return spins;
#ifndef STATIC
    } else if (!strcmp(command, "open")) {
        void *library = dlopen(text, RTLD_NOW);
        CHECK(library && ((long (*)(long))dlsym(library, "plugged"))(i) == i && dlclose(library) == 0);
#endif
#ifdef __GLIBC__
    } else if (!strcmp(command, "sell")) {
        if (shop_sale_semaphore) {
            STAP_PROBE2(shop, sale, (int)work(-7), i << 32);
        }
        return shop_sale_semaphore;
    } else if (!strcmp(command, "depth")) {
        return depth();
#endif
    } else {
        CHECK(!"a known command");
    }
    return text != NULL;
}

// It returns the pid of a grandchild that, once its parent has gone, runs this program or waits for the end of ours.
static long start_orphan(long runs, const char *argument, char **argv) {
    int news[2], life[2];
    pid_t orphan = 0;
    CHECK(pipe(news) == 0 && pipe(life) == 0);
    if (fork() == 0) {
        pid_t parent = getpid();
        if (fork() == 0) {
            while (getppid() == parent) {
                usleep(100);
            }
            orphan = getpid();
            CHECK(write(news[1], &orphan, sizeof orphan) > 0 && close(life[1]) == 0);
            runs ? execl(argv[0], argv[0], argument, NULL) : read(life[0], &orphan, 1);
        }
        _exit(0);
    }
    CHECK(wait(NULL) > 0 && read(news[0], &orphan, sizeof orphan) > 0);
    return orphan;
}

static long obey(const char *command, long n, const char *text, char **argv) {
    long m = atol(text), result = 0;
    if (!strcmp(command, "call")) {
        return start(call, n, m, 1);
    } else if (!strcmp(command, "spin")) {
        return start(spin, n, 0, 0);
    } else if (!strcmp(command, "idle")) {
        return start(wait_for_ever, n, m, 0);
    } else if (!strcmp(command, "nap")) {
        return start(nap, n, 0, 0);
    } else if (!strcmp(command, "spins")) {
        return spins;
    } else if (!strcmp(command, "recurse")) {
        return recurse(n);
    } else if (!strcmp(command, "interrupt")) {
        return interrupt(n, m);
    } else if (!strcmp(command, "lock")) {
        return mlockall(MCL_CURRENT | MCL_FUTURE);
    } else if (!strcmp(command, "confine")) {
        return confine();
    } else if (!strcmp(command, "flood")) {
        return flood(text);
    } else if (!strcmp(command, "exec")) {
        execv(argv[0], argv);
    } else if (!strcmp(command, "spawn")) { // a child runs this program at once
        char *words[] = {argv[0], (char *)text, NULL};
        for (pid_t child; n-- && posix_spawn(&child, argv[0], NULL, NULL, words, environ) == 0;) {
            result += waitpid(child, NULL, 0) == child;
        }
        return result;
    } else if (!strcmp(command, "daemon")) {
        return start_orphan(n, text, argv);
    } else if (!strcmp(command, "fork")) {
        result = fork();
        if (result == 0) {
            call((void *)n);
            wait_for_ever(NULL);
        }
        return result;
    }
    for (long i = 0; i < n; i++) {
        result = once(command, i, text);
    }
    return result;
}

__attribute__((constructor)) static void early(void) { work(0); }

int main(int argc, char **argv) {
    if (argc > 1) {
        return call((void *)atol(argv[1])) != NULL;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[512]; fgets(line, sizeof line, stdin);) {
        char command[32], text[400] = "";
        long n = 0;
        sscanf(line, "%31s %ld %399s", command, &n, text);
        printf("%ld\n", obey(command, n, text, argv));
    }
}
