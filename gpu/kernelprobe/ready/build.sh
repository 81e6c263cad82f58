#!/bin/sh
# Rebuilds the ready-made probes.
set -eu
for source in src/*.bpf.c; do
    object=$(basename "$source" .c).o
    clang-19 --target=bpfel -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu \
        -c "$source" -o "$object"
    llvm-strip-19 --strip-debug "$object"
done
