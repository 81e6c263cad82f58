// Package spans records the calls of named native and Python functions, and NVTX ranges, as spans. Its hooks only
// report their hits, which are paired here.
package spans

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c bpf/spans.bpf.c -o bpf/spans.bpf.o
//go:generate llvm-strip-19 --strip-debug bpf/spans.bpf.o
