// The code that xtop runs in a target. It has no data and no relocations, and never needs xtop to finish:
// every wait is bounded. stub_linux.go mirrors the structures.
//
// A borrowed thread enters at `enter` with a struct frame on its stack. It maps a mailbox, starts a thread
// that runs `load`, and puts itself back. That thread waits for xtop to fill the mailbox, and loads the library.

#include "borrowed.h"

enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22, MADV_DONTNEED = 4, MFD_CLOEXEC = 1, RTLD_NOW = 2 };

// In milliseconds.
enum { DELIVERY_LIMIT = 1000, JOIN_LIMIT = 1500 };

enum outcome { PENDING, CALLED, EXPIRED, NO_THREAD, NO_PROC, NO_MEMFD, NO_LIBRARY, NO_ENTRY };

// The mailbox is never unmapped, so that a late write from xtop cannot land in the target's own data.
struct mailbox {
    // Written here.
    volatile word nonce;
    volatile word outcome;
    volatile long code;
    volatile char message[1000];
    // Written by xtop, `delivered` last.
    volatile word delivered;
    void *(*dlopen)(const char *, int);
    void *(*dlsym)(void *, const char *);
    const char *(*dlerror)(void); // may be null
    word blocked;
    word image_size;
    char name[128];
    char entry[128];
    char thread_self[24]; // "/proc/thread-self"
    char directory[104];  // "/fd/" and a spelling of "." that no other load uses
    char path[256];       // starts as "/proc/"
    char image[] __attribute__((aligned(PAGE)));
};

struct frame {
    struct mailbox *mailbox;
    word mailbox_size, nonce;
    int *(*errno_location)(void);
    int (*pthread_create)(word *, void *, void *(*)(void *), void *); // if null, this thread loads
    int (*pthread_detach)(word);
    word join;
    struct resumption back;
};

_Static_assert(__builtin_offsetof(struct mailbox, delivered) == 1024, "see the Go mirror");

// It naps in ppoll, since nanosleep would overwrite the kernel's record of the sleep that the thread was taken from.
static __attribute__((noinline)) word await(const volatile word *flag, int milliseconds) {
    while (!*flag && milliseconds--) {
        long nap[2] = {0, 1000000};
        system_call(SYS_PPOLL, 0, 0, (word)nap, 0);
    }
    return *flag;
}

// The loader knows a library by the path it was given, so that must be one that the target will never use:
// /proc/PID/task/TID/fd/.//./N.
static long name_descriptor(struct mailbox *m, unsigned fd) {
    char *end = m->path + sizeof "/proc/" - 1;
    long length = read_link(m->thread_self, end, 64);
    if (length < 0) {
        return length;
    }
    end += length;
    for (const char *from = m->directory; *from;) {
        *end++ = *from++;
    }
    for (unsigned rest = fd; rest >= 10; rest /= 10) {
        end++;
    }
    do {
        *end-- = (char)('0' + fd % 10);
    } while (fd /= 10);
    return 0;
}

static long fill(int fd, const char *bytes, word size) {
    while (size) {
        long written = system_call(SYS_WRITE, fd, (word)bytes, size, 0);
        if (written <= 0) {
            return written ? written : -EINTR;
        }
        bytes += written;
        size -= written;
    }
    return 0;
}

static enum outcome open_and_call(struct mailbox *m) {
    if (!await(&m->delivered, DELIVERY_LIMIT)) {
        return EXPIRED;
    }
    fence();
    system_call(SYS_SIGPROCMASK, SIG_BLOCK, (word)&m->blocked, 0, MASK_SIZE);
    int fd = (int)system_call(SYS_MEMFD_CREATE, (word)m->name, MFD_CLOEXEC, 0, 0);
    if (fd < 0) {
        m->code = fd;
        return NO_MEMFD;
    }
    enum outcome outcome = NO_MEMFD;
    long error = fill(fd, m->image, m->image_size);
    system_call(SYS_MADVISE, (word)m->image, m->image_size, MADV_DONTNEED, 0);
    if (!error) {
        outcome = NO_PROC;
        error = name_descriptor(m, fd);
    }
    void *library = error ? 0 : m->dlopen(m->path, RTLD_NOW);
    system_call(SYS_CLOSE, fd, 0, 0, 0);
    if (error) {
        m->code = error;
        return outcome;
    }
    int (*entry)(void) = library ? (int (*)(void))m->dlsym(library, m->entry) : 0;
    if (entry) {
        m->code = entry();
        return CALLED;
    }
    const char *message = m->dlerror ? m->dlerror() : 0;
    for (unsigned i = 0; message && message[i] && i < sizeof m->message; i++) {
        m->message[i] = message[i];
    }
    return library ? NO_ENTRY : NO_LIBRARY;
}

static __attribute__((noinline)) void *load(void *mailbox) {
    struct mailbox *m = mailbox;
    enum outcome outcome = open_and_call(m);
    fence();
    m->outcome = outcome;
    return 0;
}

static void start_loading(const struct frame *f) {
    struct mailbox *m = f->mailbox;
    word mapped = map((word)m, f->mailbox_size, READ_WRITE, PRIVATE_ANONYMOUS, -1);
    if (mapped != (word)m) {
        system_call(SYS_MUNMAP, mapped, f->mailbox_size, 0, 0);
        return;
    }
    m->nonce = f->nonce;
    if (!f->pthread_create) {
        load(m);
        return;
    }
    word thread;
    int error = f->pthread_create(&thread, 0, load, m);
    if (error) {
        m->code = -error;
        m->outcome = NO_THREAD;
        return;
    }
    f->pthread_detach(thread);
    if (f->join) {
        await(&m->outcome, JOIN_LIMIT);
    }
}

__attribute__((used)) static void borrowed(struct frame *f) {
    word mask = hold_signals(&f->back);
    int *errno = f->errno_location();
    int saved = *errno;
    start_loading(f);
    *errno = saved;
    release_signals(&f->back, mask);
}

#ifdef __aarch64__
__asm__(ENTER("msr fpcr, xzr\n", RESTORE_VECTORS));
#else
_Static_assert(__builtin_offsetof(struct frame, back.rax) == 80, "see enter");

__asm__(".pushsection .text.enter, \"ax\"\n"
        ".globl enter\n"
        "enter:\n"
        "  mov %rsp, %rbp\n"
        "  mov $13, %eax; xor %ecx, %ecx; cpuid\n" // ebx: the size of every enabled register state
        "  sub %rbx, %rsp; and $-64, %rsp\n"
        "  lea 512(%rsp), %rdi; mov $64, %ecx; xor %eax, %eax; rep stosb\n" // xsave leaves most of its header as it is
        "  dec %eax; cltd; xsave64 (%rsp)\n"
        "  fninit; push $0x1f80; ldmxcsr (%rsp); pop %rax\n" // the floating-point state that C expects
        "  mov %rbp, %rdi; call borrowed\n"
        "  or $-1, %eax; cltd; xrstor64 (%rsp)\n"
        "  lea 80(%rbp), %rsp\n" RESUME
        ".popsection\n");
#endif
