// The code with which a target maps memory for xtop. It uses system calls only, so it runs in any program,
// and its one wait is bounded. map_linux.go mirrors the structures.
//
// A borrowed thread enters at `enter` with a struct frame on its stack. It connects to xtop, is sent the files,
// maps them, reports, and puts itself back.

#include "borrowed.h"

enum { AF_UNIX = 1, SEQPACKET_NONBLOCK_CLOEXEC = 0x80805, MSG_NOSIGNAL = 0x4000, MSG_CMSG_CLOEXEC = 0x40000000 };
enum { REGIONS = 4, EEXIST = 17, LAST_ERRNO = 4095 };

struct region {
    word address, size;
    unsigned protection, flags;
    unsigned file; // its index in the message; the last one is never a descriptor
    unsigned advice;
};

// The headers of messages come filled in, since code for that would not fit the stub's place.
struct frame {
    struct {
        word name[2], vector, count, control, control_size, flags;
    } out, in;
    word vector[2];
    word message; // to xtop a secret and later the result; from xtop, `answer`
    word answer;
    word control_header[2];
    int files[REGIONS + 2]; // all -1
    char address[24];
    long limit[2];
    struct region regions[REGIONS + 1]; // up to one of no size
    struct resumption back;
};

static word map_regions(const struct frame *f) {
    for (const struct region *r = f->regions; r->size; r++) {
        word mapped = map(r->address, r->size, r->protection, r->flags, f->files[r->file]);
        if (mapped >= (word)-LAST_ERRNO) {
            return -mapped;
        }
        if (mapped != r->address) {
            system_call(SYS_MUNMAP, mapped, r->size, 0, 0);
            return EEXIST;
        }
        system_call(SYS_MADVISE, mapped, r->size, r->advice, 0);
    }
    return 0;
}

__attribute__((used)) static void borrowed(struct frame *f) {
    word mask = hold_signals(&f->back);
    long socket = system_call(SYS_SOCKET, AF_UNIX, SEQPACKET_NONBLOCK_CLOEXEC, 0, 0);
    if (!system_call(SYS_CONNECT, socket, (word)f->address, sizeof f->address, 0)) {
        word readable = (word)socket | 1UL << 32; // a struct pollfd
        system_call(SYS_SENDMSG, socket, (word)&f->out, MSG_NOSIGNAL, 0);
        system_call(SYS_PPOLL, (word)&readable, 1, (word)f->limit, 0);
        system_call(SYS_RECVMSG, socket, (word)&f->in, MSG_CMSG_CLOEXEC, 0);
        if (f->message == f->answer) { // anyone could have taken the address of an xtop that has died
            f->message = map_regions(f);
            system_call(SYS_SENDMSG, socket, (word)&f->out, MSG_NOSIGNAL, 0);
        }
    }
    for (const int *file = f->files; *file >= 0; file++) {
        system_call(SYS_CLOSE, *file, 0, 0, 0);
    }
    system_call(SYS_CLOSE, socket, 0, 0, 0);
    release_signals(&f->back, mask);
}

#ifdef __aarch64__
__asm__(ENTER("", ""));
#else
_Static_assert(__builtin_offsetof(struct frame, back.rax) == 408, "see enter");

__asm__(".pushsection .text.enter, \"ax\"\n"
        ".globl enter\n"
        "enter:\n"
        "  mov %rsp, %rdi; call borrowed\n"
        "  add $408, %rsp\n" RESUME ".popsection\n");
#endif
