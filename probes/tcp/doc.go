// Package tcp counts the retransmits of a job's TCP sockets.
package tcp

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c tcp.bpf.c -o tcp.bpf.o
//go:generate llvm-strip-19 --strip-debug tcp.bpf.o
