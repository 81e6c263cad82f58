// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// What xtop's engine offers on the CPU besides the kernel's helpers.
#pragma once

// Puts a record in a ring buffer with size bytes of data, the registers, and the stack from its pointer up, as far as it
// is in use and for at most stack_bytes (1 MiB at most). engine.ParseSample takes it apart for an unwinder.
// Returns 0, -EAGAIN if the ring is full, or -EOPNOTSUPP if the context has no registers.
static long (*const xtop_output_sample)(void *ctx, void *ringbuf, const void *data, unsigned long size,
                                        unsigned long stack_bytes) = (void *)0x7801;
