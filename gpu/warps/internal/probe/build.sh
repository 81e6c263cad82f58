#!/bin/sh
# Builds the probe once for each of the sizes in probe.go.
set -eu
for slots in 65536 524288 2097152 4194304; do
	clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu \
		-DSLOTS=$slots -c src/timeline.bpf.c -o timeline-$slots.bpf.o
	llvm-strip-19 --strip-debug timeline-$slots.bpf.o
done
