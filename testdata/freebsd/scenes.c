// A FreeBSD program that Linux can run: it has no C library, and builds by itself what FreeBSD's kernel would. Its one
// thread starts as a thread of libthr does, with no return address, and spins inside a signal handler.
#include <stddef.h>
#include <stdint.h>

#define KEEP __attribute__((noinline, used))

enum { PAGE = 1 << 16, STACK = 4 * PAGE };

static volatile uint64_t sink;

#ifdef __x86_64__
enum { LINUX_WRITE = 1, LINUX_MMAP = 9, LINUX_MPROTECT = 10 };

// After FreeBSD's x86/ucontext.h and machine/sigframe.h.
struct sigframe {
    void (*handler)(void);
    _Alignas(16) uint32_t mask[4];
    uint64_t onstack, rdi, rsi, rdx, rcx, r8, r9, rax, rbx, fp, r10, r11, r12, r13, r14, r15;
    uint32_t trapno;
    uint16_t fs, gs;
    uint64_t addr;
    uint32_t flags;
    uint16_t es, ds;
    uint64_t err, pc, cs, rflags, sp, ss;
};

__asm__(".section .rodata\n"
        "trampoline: call *(%rsp); lea 16(%rsp), %rdi; pushq $0; movq $417, %rax; syscall; hlt\n"
        ".text\n"
        // Goes to the first argument, with the second as the stack and the third where the kernel puts a handler.
        "enter: mov %rsi, %rsp; xor %ebp, %ebp; jmp *%rdi\n"
        "linux_call: mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx; mov %r8, %r10\n"
        "    mov $-1, %r8; xor %r9d, %r9d; syscall; ret\n");
#define HERE(pc, sp, fp) __asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2" : "=&r"(pc), "=&r"(sp), "=&r"(fp))
enum { RETURN_SLOT = 8 };
#else
enum { LINUX_WRITE = 64, LINUX_MMAP = 222, LINUX_MPROTECT = 226 };

// After FreeBSD's machine/ucontext.h and machine/frame.h.
struct sigframe {
    void (*handler)(void); // in the place of the siginfo
    char info[72];
    _Alignas(16) uint32_t mask[4];
    uint64_t x[29], fp, lr, sp, pc;
};

__asm__(".section .rodata\n"
        ".balign 4\n"
        "trampoline: blr x8; mov x0, sp; add x0, x0, #80; mov x8, #417; svc 0\n"
        ".text\n"
        "enter: mov sp, x1; mov x8, x2; mov x29, #0; mov x30, #0; br x0\n"
        "linux_call: mov x8, x0; mov x0, x1; mov x1, x2; mov x2, x3; mov x3, x4; mov x4, #-1; mov x5, #0; svc 0; ret\n");
#define HERE(pc, sp, fp) __asm__ volatile("adr %0, .; mov %1, sp; mov %2, x29" : "=&r"(pc), "=&r"(sp), "=&r"(fp))
enum { RETURN_SLOT = 0 };
#endif

extern const unsigned char trampoline[];
void enter(void *code, void *stack, void (*handler)(void));
void *linux_call(long number, const void *first, long second, long third, long fourth);

static unsigned char *shared_page;

KEEP void spin(void) {
    for (;;) {
        sink++;
    }
}

KEEP void handler(void) {
    linux_call(LINUX_WRITE, (void *)1, (long)"ready\n", 6, 0);
    spin();
}

// The frame goes on a stack of its own, as under sigaltstack.
KEEP void interrupted(void) {
    static struct {
        char below[PAGE];
        struct sigframe frame;
    } other;
    other.frame.handler = handler;
    HERE(other.frame.pc, other.frame.sp, other.frame.fp);
    enter(shared_page + 0x100, &other.frame, handler);
    sink++;
}

KEEP void work(void) {
    interrupted();
    sink++;
}

KEEP void thread_start(void) {
    work();
    sink++;
}

KEEP void _start(void) { // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name for the entry
    enum { READ = 1, WRITE = 2, EXECUTE = 4, PRIVATE_ANONYMOUS = 0x22 };
    shared_page = linux_call(LINUX_MMAP, NULL, PAGE, READ | WRITE | EXECUTE, PRIVATE_ANONYMOUS);
    for (int i = 0; i < 20; i++) {
        ((volatile unsigned char *)shared_page)[0x100 + i] = trampoline[i];
    }
    char *stack = linux_call(LINUX_MMAP, NULL, STACK + PAGE, 0, PRIVATE_ANONYMOUS);
    linux_call(LINUX_MPROTECT, stack, STACK, READ | WRITE, 0);
    enter((void *)thread_start, stack + STACK - RETURN_SLOT, NULL);
}
