// Package ledger keeps the books of causal experiments inside a job, with eBPF programs on engine hooks: the debt that a
// region runs up, what each thread has settled of it, and the visits to the progress point.
package ledger

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c src/ledger.bpf.c -o ledger.bpf.o
//go:generate llvm-strip-19 --strip-debug ledger.bpf.o
