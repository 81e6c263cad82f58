#!/bin/sh
# Builds the probe once for each of the sizes in probe.go, and its patches for each generation of GPUs that can be spliced.
set -eu
for slots in 65536 524288 2097152 4194304; do
	clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu \
		-DSLOTS=$slots -c src/timeline.bpf.c -o timeline-$slots.bpf.o
	llvm-strip-19 --strip-debug timeline-$slots.bpf.o
done
for major in 8 9; do
	nvcc -arch=sm_${major}0 --cubin --compile-as-tools-patch -Werror all-warnings src/patches.cu -o patches-$major.cubin
done
