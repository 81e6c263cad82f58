// Package nccl records the collectives of a job. Hooks on NCCL's exported functions report the calls, and the cuda probe's
// launches give them their times on the GPU.
package nccl

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c bpf/calls.bpf.c -o bpf/calls.bpf.o
//go:generate llvm-strip-19 --strip-debug bpf/calls.bpf.o
