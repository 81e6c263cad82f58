// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What xtop's engine offers on the CPU besides the kernel's helpers.
#pragma once

// Puts a record in a ring buffer with size bytes of data, the registers, and the stack from its pointer up, as far as it
// is in use and for at most stack_bytes (1 MiB at most). engine.ParseSample takes it apart for an unwinder.
// Returns 0, -EAGAIN if the ring is full, or -EOPNOTSUPP where there are no registers to take.
static long (*const xtop_output_sample)(void *ctx, void *ringbuf, const void *data, unsigned long size,
                                        unsigned long stack_bytes) = (void *)0x7801;

// Returns the thread's pthread_t, at the cost of a system call: the fs segment's base on x86-64, and on arm64 only glibc's.
static unsigned long (*const xtop_thread_pointer)(void) = (void *)0x7802;

// Sleeps for at most 10 ms, and for less if a signal comes.
static long (*const xtop_sleep)(unsigned long nanoseconds) = (void *)0x7803;

// Returns the number of the CPU that runs the thread, at the cost of a system call.
static unsigned long (*const xtop_core)(void) = (void *)0x7804;
