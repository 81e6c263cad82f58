// Package sched records where a job's threads wait: the offcpu probe's stacks and thread states, and the sched probe's
// run-queue latencies. It follows every switch where eBPF and the budget allow, and otherwise reads the kernel's counters
// and the threads that it finds waiting. See docs/waits.md.
package sched

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c sched.bpf.c -o sched.bpf.o
//go:generate llvm-strip-19 --strip-debug sched.bpf.o
