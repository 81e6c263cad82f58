// A program whose calls are overridden. It takes a command and a number a line, and answers with what the call gave.
// It aborts if a register that the call must keep has changed.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOOKED __attribute__((noipa))

static atomic_long priced;
static volatile long sink;

HOOKED long price(long x) { return priced++, 3 * x; }
HOOKED long through(long x) { return sink = 0, price(x); }
HOOKED long sixth(long a, long b, long c, long d, long e, long f) { return price(a + b + c + d + e + f); }
HOOKED long indirect(long (*function)(long)) { return sink = 0, function(1); }
HOOKED void die(void) { sink = 0, abort(); }
HOOKED void store(long x) { sink = x, sink = 0; }
__attribute__((noinline)) static long scale(long x, long by) { return sink = x, sink * by; }

// Both return what their call gives. The first fills the registers that a function keeps, and the second all that the
// kernel keeps, and the red zone.
#ifdef __aarch64__
__asm__(".text\n"
        ".macro around call, registers:vararg\n"
        "  sub sp, sp, #96; .irp n, 19,20,21,22,23,24,25,26,27,28,29,30; str x\\n, [sp, #8*\\n-152]; .endr\n"
        "  .irp n, \\registers; mov x\\n, sp; .endr\n"
        "  \\call\n"
        "  .irp n, \\registers; cmp sp, x\\n; b.ne 1f; .endr\n"
        "  .irp n, 19,20,21,22,23,24,25,26,27,28,29,30; ldr x\\n, [sp, #8*\\n-152]; .endr; add sp, sp, #96\n"
        "  ret\n"
        "1:udf #0\n"
        ".endm\n"
        ".macro getppid\n mov x8, #173; svc #0\n.endm\n"
        ".type kept_price, %function; .type kept_ppid, %function\n"
        "kept_price: around \"bl price\", 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29; .size kept_price, . - kept_price\n"
        "kept_ppid: around getppid, 1, 2, 7, 9, 15, 16, 17, 18, 19, 28, 29, 30; .size kept_ppid, . - kept_ppid\n");
#else
__asm__(".text\n"
        ".macro around call, registers:vararg\n"
        "  .irp r, rbx, rbp, r12, r13, r14, r15, rdi; push %\\r; .endr\n"
        "  .irp r, \\registers; mov %rsp, %\\r; .endr\n"
        "  \\call\n"
        "  .irp r, \\registers; cmp %rsp, %\\r; jne 1f; .endr\n"
        "  .irp r, rdi, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr\n"
        "  ret\n"
        "1:ud2\n"
        ".endm\n"
        ".macro getppid\n"
        "  mov %rsp, -8(%rsp); mov %rsp, -128(%rsp); mov $110, %eax; syscall\n"
        "  cmp %rsp, -8(%rsp); jne 1f; cmp %rsp, -128(%rsp); jne 1f\n"
        ".endm\n"
        ".type kept_price, @function; .type kept_ppid, @function\n"
        "kept_price: around \"call price\", rbx, rbp, r12, r13, r14, r15; .size kept_price, . - kept_price\n"
        "kept_ppid: around getppid, rbx, rbp, r12, r13, r14, r15, rdi, rsi, rdx, r8, r9, r10; .size kept_ppid, . - kept_ppid\n");
#endif
long kept_price(long), kept_ppid(void);

static atomic_long spins;

// Either answer is right, but nothing else is.
static void *spin(void *parent) {
    for (long i = 1;; i++, spins++) {
        long got = kept_price(i), ppid = kept_ppid();
        if ((got != 3 * i && got != i) || (ppid != (long)parent && ppid != -EIO)) {
            abort();
        }
    }
}

static long obey(const char *command, long n) {
    pthread_t thread;
    if (!strcmp(command, "price")) {
        return kept_price(n);
    } else if (!strcmp(command, "through")) {
        return through(n);
    } else if (!strcmp(command, "sixth")) {
        return sixth(1, 2, 3, 4, 5, n);
    } else if (!strcmp(command, "priced")) {
        return priced;
    } else if (!strcmp(command, "ppid")) {
        return kept_ppid();
    } else if (!strcmp(command, "chdir")) {
        return (n ? syscall(SYS_chdir, "/") : chdir("/")) == -1 ? errno : 0;
    } else if (!strcmp(command, "spin")) {
        return pthread_create(&thread, NULL, spin, (void *)(long)getppid());
    } else if (!strcmp(command, "spins")) {
        return spins;
    } else if (!strcmp(command, "exit")) {
        syscall(SYS_exit_group, n);
    }
    return scale(n, 7) + scale(n + 1, 7);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        char *space = line + strcspn(line, " \n");
        long n = strtol(space, NULL, 10);
        *space = 0;
        printf("%ld\n", obey(line, n));
    }
}
