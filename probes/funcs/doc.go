// Package funcs counts and times the calls of chosen functions, with an eBPF program on engine hooks.
package funcs

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c bpf/funcs.bpf.c -o bpf/funcs.bpf.o
//go:generate llvm-strip-19 --strip-debug bpf/funcs.bpf.o
