// Copying the used part of a thread's stacks into the ring, a page at a time.
#ifndef XTOP_STACK_H
#define XTOP_STACK_H

#include "records.h"
#include "task.h"

#define PAGE 4096ULL
#define SMALL_PIECE 512ULL
#define MAX_COPY (512ULL << 10)
#define BLIND_COPY (64ULL << 10) // of a stack whose top is unknown, such as a fiber's
#define RED_ZONE 128
#define MAIN_STACK_GAP (128ULL << 20) // the kernel maps nothing else this close to the first thread's stack
#define THREAD_STACK_MAX (64ULL << 20)

static __always_inline int send_piece_in(__u64 room, __u64 addr, __u64 size, struct scratch *s) {
    struct piece *piece = bpf_ringbuf_reserve(&ring, sizeof *piece + room, 0);
    if (!piece) {
        s->overflowed = 1;
        return 0;
    }
    piece->head = s->sample.head;
    piece->head.kind = KIND_PIECE;
    piece->addr = addr;
    piece->size = size;
    asm volatile("" : "+r"(size)); // keeps the check below, which the verifier needs
    if (size > room || bpf_probe_read_user(piece->data, size, (void *)addr)) {
        bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
    } else {
        bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    }
    return 1;
}

// send_page sends from addr to end or to the end of the page, and returns 0 when the ring is full.
// A page that is not present is left out: a large array that was never touched makes such holes.
__noinline int send_page(__u64 addr, __u64 end) {
    struct scratch *s = this_scratch();
    if (!s) {
        return 0;
    }
    __u64 size = PAGE - (addr & (PAGE - 1));
    if (size > end - addr) {
        size = end - addr;
    }
    // A reservation's size must be a constant.
    return size <= SMALL_PIECE ? send_piece_in(SMALL_PIECE, addr, size, s) : send_piece_in(PAGE, addr, size, s);
}

__noinline int send_range(__u64 addr, __u64 end) {
    for (__u64 i = 0; i <= MAX_COPY / PAGE && addr < end && send_page(addr, end); i++) {
        addr = (addr | (PAGE - 1)) + 1;
    }
    return 0;
}

// On x86-64 a signal frame lies just below the saved vector state, whose size depends on the processor.
#define SIGNAL_FRAME_SIZE 456
#define SIGNAL_FRAME_SP 168
#define SIGNAL_FRAME_VECTORS 232
#define VECTOR_STATE_MIN 512
#define VECTOR_STATE_MAX 12288

// signal_frame_depth returns how far below the top of a signal stack its first frame lies, or 0.
// The frame is known by its pointer to the vector state.
__noinline int signal_frame_depth(__u64 top) {
    __u64 vectors = (top - VECTOR_STATE_MIN) & ~63ULL;
    for (int i = 0; i < VECTOR_STATE_MAX / 64; i++, vectors -= 64) {
        if (user_u64(vectors - SIGNAL_FRAME_SIZE + SIGNAL_FRAME_VECTORS) == vectors) {
            return (int)(top - vectors) + SIGNAL_FRAME_SIZE;
        }
    }
    return 0;
}

// On arm64 it has a fixed size, unless vectors are longer than 512 bits, and a copy of x29 and x30 lies above it.
#define ARM64_FRAME_SIZE 4688
#define ARM64_FRAME_REGISTERS 312

// interrupted_register returns a register of the code that the first handler on an arm64 signal stack has interrupted, or 0.
static __always_inline __u64 interrupted_register(__u64 top, __u64 number) {
    __u64 record = (top - 16) & ~15ULL;
    __u64 regs = record - ARM64_FRAME_SIZE + ARM64_FRAME_REGISTERS;
    return user_u64(regs + (30ULL * 8)) == user_u64(record + 8) ? user_u64(regs + (number * 8)) : 0;
}

// c_stack_top returns where the stack that holds sp ends, or 0 if that is not the thread's own.
static __always_inline __u64 c_stack_top(__u64 task, __u64 sp) {
    __u64 first = kernel_u64(kernel_u64(task + offsets.mm) + offsets.start_stack);
    if (first - sp < MAIN_STACK_GAP) {
        return first + 64;
    }
    __u64 tls = kernel_u64(task + offsets.thread_pointer);
    // glibc and musl put a thread's control block just above its stack. On x86-64 it starts with its own address.
    return tls - sp < THREAD_STACK_MAX && (xtop_arm64 || user_u64(tls) == tls) ? tls : 0;
}

// Go's runtime.g and runtime.m. Only the place of m.curg changes between releases.
#define G_STACK_LO 0
#define G_STACK_HI 8
#define G_M 48
#define G_SCHED_SP 56
#define G_BYTES 128
#define M_G0 0
#define M_CURG_FIRST 176
#define M_CURG_LAST 200
#define M_BYTES 256

// machine_of returns the runtime.m of g, or 0 when g is not a goroutine.
static __always_inline __u64 machine_of(__u64 g) {
    __u64 m = g ? user_u64(g + G_M) : 0;
    return m && user_u64(user_u64(m + M_G0) + G_M) == m ? m : 0;
}

// user_goroutine returns m.curg: the word that points to a goroutine that points back.
static __always_inline __u64 user_goroutine(__u64 m) {
    for (int at = M_CURG_FIRST; at <= M_CURG_LAST; at += 8) {
        __u64 g = user_u64(m + at);
        if (g && user_u64(g + G_M) == m) {
            return g;
        }
    }
    return 0;
}

static __always_inline int on_stack_of(__u64 g, __u64 sp) {
    return g && user_u64(g + G_STACK_LO) <= sp && sp < user_u64(g + G_STACK_HI);
}

// send_go_stacks returns 0 unless the thread is Go's. top is that of its C stack, if it is on one.
__noinline int send_go_stacks(__u64 task, __u64 g, __u64 sp, __u64 top, __u64 old_sp) {
    __u64 m = machine_of(g);
    if (!m) {
        return 0;
    }
    __u64 user = user_goroutine(m);
    __u64 system = user_u64(m + M_G0);
    if (on_stack_of(user, sp)) {
        send_range(sp - RED_ZONE, user_u64(user + G_STACK_HI));
        // C code that has called back into Go has its frames on the system stack.
        __u64 below_c = user_u64(system + G_SCHED_SP);
        __u64 above_c = c_stack_top(task, below_c);
        if (xtop_arm64 && above_c) { // the way back from C is through the goroutine's record
            send_range(user, user + G_BYTES);
        }
        send_range(below_c - 8, above_c);
        return 1;
    }
    if (!top && !on_stack_of(system, sp)) {
        return 0;
    }
    send_range(sp - RED_ZONE, top ? top : user_u64(system + G_STACK_HI));
    send_range(m, m + M_BYTES);
    send_range(system, system + G_BYTES);
    if (user) {
        // A call to the vDSO changes stacks but not goroutines, and keeps the old stack pointer in r12 or x20.
        __u64 left = g == user ? old_sp : user_u64(user + G_SCHED_SP);
        __u64 from = on_stack_of(user, left) ? left - RED_ZONE : user_u64(user + G_STACK_LO);
        send_range(user, user + G_BYTES);
        send_range(from, user_u64(user + G_STACK_HI));
    }
    return 1;
}

__noinline int send_stacks(__u64 task, __u64 sp, __u64 old_sp, __u64 g) {
    __u64 alternate = kernel_u64(task + offsets.sas_ss_sp);
    __u64 alternate_top = alternate + kernel_u64(task + offsets.sas_ss_size);
    if (alternate <= sp && sp < alternate_top) {
        send_range(sp - RED_ZONE, alternate_top);
        if (xtop_arm64) {
            sp = interrupted_register(alternate_top, 31);
            g = interrupted_register(alternate_top, 28);
        } else {
            int depth = signal_frame_depth(alternate_top);
            sp = depth ? user_u64(alternate_top - depth + SIGNAL_FRAME_SP) : 0;
        }
        if (!sp) {
            return 0;
        }
    }
    __u64 tls = kernel_u64(task + offsets.thread_pointer);
    __u64 top = c_stack_top(task, sp);
    // Go keeps the goroutine in the first thread-local word, unless C code has taken it, and in a register.
    // On arm64 it uses that word only if the program has C in it.
    if (!send_go_stacks(task, user_u64(xtop_arm64 ? tls + 16 : tls - 8), sp, top, old_sp) &&
        ((top && !xtop_arm64) || !send_go_stacks(task, g, sp, top, old_sp))) {
        send_range(sp - RED_ZONE, top ? top : sp + BLIND_COPY);
    }
    return 0;
}

#endif
