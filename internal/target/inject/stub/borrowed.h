// What the stubs share: how a borrowed x86-64 thread holds back signals and puts itself back.

typedef unsigned long word;

enum {
    SYS_CLOSE = 3,
    SYS_MMAP = 9,
    SYS_MUNMAP = 11,
    SYS_SIGACTION = 13,
    SYS_SIGPROCMASK = 14,
    SYS_MADVISE = 28,
    SYS_SIGPENDING = 127,
    SYS_PPOLL = 271,
};

enum { SIG_BLOCK = 0, SIG_SETMASK = 2, SIG_IGN = 1, SA_RESTART = 0x10000000, MASK_SIZE = 8, EINTR = 4 };
enum interruption { NEVER, UNLESS_SA_RESTART, BY_ANY_HANDLER };

// The end of every frame.
struct resumption {
    word blocked;     // signals held back while the thread is borrowed
    word pre_blocked; // those of them that xtop may have blocked already
    word interruption;
    word rax, other_registers[14], rflags, rip;
    word mark; // shows whoever patches code that the thread will go on at rip
};

// With the stack pointer at rax. All that is still needed lies above it at every instruction, so a signal may come
// anywhere. The way back is not rt_sigreturn, which would make the kernel forget how long a sleep has left.
#define RESUME                                                                                                         \
    "  pop %rax; pop %rdx; pop %rcx; pop %rbx; pop %rsi; pop %rdi; pop %rbp\n"                                         \
    "  pop %r8; pop %r9; pop %r10; pop %r11; pop %r12; pop %r13; pop %r14; pop %r15\n"                                 \
    "  popfq\n"                                                                                                        \
    "  ret $136\n" /* over the mark and the red zone */

static inline __attribute__((always_inline)) long system_call(long number, word a, word b, word c, word d) {
    register word r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
}

static inline __attribute__((always_inline)) word map(word address, word size, word protection, word how, long file) {
    register word flags __asm__("r10") = how;
    register long fd __asm__("r8") = file;
    register word offset __asm__("r9") = 0;
    word result = SYS_MMAP;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(address), "S"(size), "d"(protection), "r"(flags), "r"(fd), "r"(offset)
                     : "rcx", "r11", "memory");
    return result;
}

// A signal that came while the thread was borrowed must end its wait, as it would have without us. Otherwise its
// handler would run and the thread would then go back to sleep.
static void end_wait_if_signalled(struct resumption *f, word mask) {
    word pending = 0;
    system_call(SYS_SIGPENDING, (word)&pending, MASK_SIZE, 0, 0);
    pending &= ~mask;
    for (int signal = 1; pending && f->interruption != NEVER; signal++, pending >>= 1) {
        struct {
            word handler, flags, restorer, mask;
        } action;
        action.handler = action.flags = 0;
        if (pending & 1) {
            system_call(SYS_SIGACTION, signal, 0, (word)&action, MASK_SIZE);
        }
        if (action.handler > SIG_IGN && (f->interruption == BY_ANY_HANDLER || !(action.flags & SA_RESTART))) {
            f->rax = (word)-EINTR;
            f->rip += 2; // past the syscall instruction
            return;
        }
    }
}

// It returns the thread's own mask.
static word hold_signals(struct resumption *f) {
    word mask = 0;
    system_call(SYS_SIGPROCMASK, SIG_BLOCK, (word)&f->blocked, (word)&mask, MASK_SIZE);
    return mask & ~f->pre_blocked;
}

static void release_signals(struct resumption *f, word mask) {
    end_wait_if_signalled(f, mask);
    system_call(SYS_SIGPROCMASK, SIG_SETMASK, (word)&mask, 0, MASK_SIZE);
}
