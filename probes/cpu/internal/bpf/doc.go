// Package bpf samples with an eBPF program on a timer for each CPU.
package bpf

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c sampler.bpf.c -o sampler.bpf.o
//go:generate llvm-strip-19 --strip-debug sampler.bpf.o
