// Package faults times a job's page faults and its stalls for memory, and counts the pages that it takes.
package faults

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c faults.bpf.c -o faults.bpf.o
//go:generate llvm-strip-19 --strip-debug faults.bpf.o
