// Package blockio times a job's requests to block devices.
package blockio

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c blockio.bpf.c -o blockio.bpf.o
//go:generate llvm-strip-19 --strip-debug blockio.bpf.o
