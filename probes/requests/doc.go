// Package requests records a job's HTTP requests as spans. Engine hooks copy the plaintext at TLS calls, or at a
// server's reads and writes, and internal/httpspan parses it.
package requests

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c requests.bpf.c -o requests.bpf.o
//go:generate llvm-strip-19 --strip-debug requests.bpf.o
