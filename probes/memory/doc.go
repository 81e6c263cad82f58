// Package memory samples a job's allocations by their bytes and follows them until they are freed, with an eBPF program
// on engine hooks. It covers malloc and its kin, and CUDA's device memory.
package memory

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c memory.bpf.c -o memory.bpf.o
//go:generate llvm-strip-19 --strip-debug memory.bpf.o
