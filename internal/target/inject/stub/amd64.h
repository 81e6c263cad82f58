// The x86-64 part of the stubs. A thread enters with its stack pointer at the frame.

enum {
    SYS_WRITE = 1,
    SYS_CLOSE = 3,
    SYS_MMAP = 9,
    SYS_MUNMAP = 11,
    SYS_SIGACTION = 13,
    SYS_SIGPROCMASK = 14,
    SYS_MADVISE = 28,
    SYS_SOCKET = 41,
    SYS_CONNECT = 42,
    SYS_SENDMSG = 46,
    SYS_RECVMSG = 47,
    SYS_READLINK = 89,
    SYS_SIGPENDING = 127,
    SYS_PPOLL = 271,
    SYS_MEMFD_CREATE = 319,
};

enum { PAGE = 4096 };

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

static inline long read_link(const char *path, char *to, word size) { return system_call(SYS_READLINK, (word)path, (word)to, size, 0); }

static inline void fence(void) { __asm__ volatile("" ::: "memory"); }

static inline void fail_call(struct resumption *f) {
    f->rax = (word)-EINTR;
    f->rip += 2; // past the syscall instruction
}

static inline void keep_mask(struct resumption *f, word mask) { (void)f, (void)mask; }
