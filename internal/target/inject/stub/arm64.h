// The arm64 part of the stubs. A thread enters with x0 at the frame, and x19 at the ucontext that ends it.
//
// No instruction jumps far without a register, so the way back is rt_sigreturn, with a signal frame that xtop has
// written. That call makes the kernel forget how long a sleep has left. But a sleep goes on through restart_syscall,
// which leaves two registers free, so then the stub loads the others itself.

enum {
    SYS_CLOSE = 57,
    SYS_WRITE = 64,
    SYS_PPOLL = 73,
    SYS_READLINKAT = 78,
    SYS_SIGACTION = 134,
    SYS_SIGPROCMASK = 135,
    SYS_SIGPENDING = 136,
    SYS_SOCKET = 198,
    SYS_CONNECT = 203,
    SYS_SENDMSG = 211,
    SYS_RECVMSG = 212,
    SYS_MUNMAP = 215,
    SYS_MMAP = 222,
    SYS_MADVISE = 233,
    SYS_MEMFD_CREATE = 279,
};

enum { PAGE = 65536 }; // the largest

// The end of every frame. The vector registers follow it.
struct resumption {
    word blocked;     // signals held back while the thread is borrowed
    word pre_blocked; // those of them that xtop may have blocked already
    word interruption;
    word sleeps;
    word flags, link, signal_stack[3], mask, unused[17], x[31], sp, pc, pstate; // the ucontext
};

_Static_assert(__builtin_offsetof(struct resumption, x) - __builtin_offsetof(struct resumption, flags) == 184, "see ENTER");

// All that is still needed lies above the stack pointer at every instruction, so a signal may come anywhere.
#define ENTER(prepare, restore)                                                                                        \
    ".pushsection .text.enter, \"ax\"\n"                                                                               \
    ".arch_extension fp; .arch_extension simd\n"                                                                       \
    ".globl enter\n"                                                                                                   \
    "enter:\n" prepare "  bl borrowed\n"                                                                               \
    "  ldur x0, [x19, #-8]; cbnz x0, 1f\n"                                                                             \
    "  sub sp, x19, #128; mov x8, #139; svc #0\n"                                                                      \
    "1:" restore "add x0, x19, #184; ldr x1, [x0, #264]; msr nzcv, x1\n"                                               \
    "  ldp x1, x2, [x0, #8]; ldp x3, x4, [x0, #24]; ldp x5, x6, [x0, #40]; ldr x7, [x0, #56]\n"                        \
    "  ldp x9, x10, [x0, #72]; ldp x11, x12, [x0, #88]; ldp x13, x14, [x0, #104]; ldp x15, x16, [x0, #120]\n"          \
    "  ldp x17, x18, [x0, #136]; ldr x19, [x0, #152]; ldr x30, [x0, #240]\n" /* C has kept the rest */                 \
    "  ldp x8, x0, [x0, #248]; mov sp, x8; mov x8, #128; ret x0\n"                                                     \
    ".popsection\n"

#define RESTORE_VECTORS                                                                                                \
    "add x0, x19, #472; ldp w1, w2, [x0], #8; msr fpsr, x1; msr fpcr, x2\n"                                            \
    "  ld1 {v0.16b-v3.16b}, [x0], #64; ld1 {v4.16b-v7.16b}, [x0], #64; ld1 {v8.16b-v11.16b}, [x0], #64\n"              \
    "  ld1 {v12.16b-v15.16b}, [x0], #64; ld1 {v16.16b-v19.16b}, [x0], #64; ld1 {v20.16b-v23.16b}, [x0], #64\n"         \
    "  ld1 {v24.16b-v27.16b}, [x0], #64; ld1 {v28.16b-v31.16b}, [x0]\n"

static inline __attribute__((always_inline)) long system_call(long number, word a, word b, word c, word d) {
    register long x8 __asm__("x8") = number;
    register word x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
    return (long)x0;
}

static inline __attribute__((always_inline)) word map(word address, word size, word protection, word how, long file) {
    register long x8 __asm__("x8") = SYS_MMAP, x4 __asm__("x4") = file, x5 __asm__("x5") = 0;
    register word x0 __asm__("x0") = address, x1 __asm__("x1") = size, x2 __asm__("x2") = protection, x3 __asm__("x3") = how;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
    return x0;
}

// The path is absolute, so it needs no directory.
static inline long read_link(const char *path, char *to, word size) { return system_call(SYS_READLINKAT, 0, (word)path, (word)to, size); }

static inline void fence(void) { __asm__ volatile("dmb ish" ::: "memory"); }

static inline void fail_call(struct resumption *f) {
    f->x[0] = (word)-EINTR;
    f->pc += 4; // past the svc instruction
    f->sleeps = 0;
}

static inline void keep_mask(struct resumption *f, word mask) { f->mask = mask; }
