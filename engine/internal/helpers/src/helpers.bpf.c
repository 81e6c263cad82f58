// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// The helpers, which are linked into programs and are not verified. Two rules keep them safe:
//
//   - The arena may hold anything. Whatever is read from it is read once and checked before it becomes an address,
//     and every loop that depends on it has a limit.
//   - A thread may stop for good at any instruction, so none waits for another.

#include "array.h"
#include "hash.h"
#include "memory.h"
#include "outside.h"
#include "print.h"
#include "result.h"
#include "ring.h"
#include "run.h"
#include "stack.h"
#include "thread.h"
