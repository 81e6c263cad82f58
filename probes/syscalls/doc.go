// Package syscalls times a job's system calls, by file, socket and request.
package syscalls

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c syscalls.bpf.c -o syscalls.bpf.o
//go:generate llvm-strip-19 --strip-debug syscalls.bpf.o
//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c hooked.bpf.c -o hooked.bpf.o
//go:generate llvm-strip-19 --strip-debug hooked.bpf.o
