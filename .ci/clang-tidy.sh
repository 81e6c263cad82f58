#!/usr/bin/env bash
# Lints one C or C++ file with the flags of the compile_flags.txt beside it, or else with those that its name implies.
set -euo pipefail

file=$1
flags=(-- -I.)
if [ -f "$(dirname "$file")/compile_flags.txt" ]; then
    flags=()
elif [[ $file == *.bpf.c ]]; then
    flags+=(--target=bpf -D__TARGET_ARCH_x86= "-I/usr/include/$(gcc -print-multiarch)")
fi
# At its default depth the analyser takes minutes over programs whose helpers are all inlined.
depth=(--extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes=15000)
if ! output=$(clang-tidy-19 --quiet "${depth[@]}" "$file" "${flags[@]}" 2>&1); then
    echo "$output"
    exit 1
fi
