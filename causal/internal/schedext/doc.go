// Package schedext is a scheduler for Linux's sched_ext that holds back threads that are in debt. It runs in partial
// mode, so it sees only the threads that are handed to it, and it ends with the program that loaded it.
package schedext

//go:generate clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -Wno-unused-parameter -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu -c scheduler.bpf.c -o scheduler.bpf.o
//go:generate llvm-strip-19 --strip-debug scheduler.bpf.o
