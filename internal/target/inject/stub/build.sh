#!/bin/sh
# Builds the stubs as bare code.
set -eu
cd "$(dirname "$0")"

build() {
	output=$1
	shift
	clang-19 -Oz -Wall -Wextra -Werror -fPIE -ffreestanding -mgeneral-regs-only -fno-jump-tables -fno-stack-protector \
		-fno-asynchronous-unwind-tables -nostdlib -static -fuse-ld=lld \
		-Wl,-T,stub.ld,--oformat=binary,--build-id=none,--no-eh-frame-hdr "$@" -o "$output"
	chmod 644 "$output"
}

build amd64.bin stub.c --target=x86_64-linux-gnu -fcf-protection=none
build map_amd64.bin map.c --target=x86_64-linux-gnu -fcf-protection=none
# The tiny model's addresses do not depend on where in a page the code lies. Only the first is called through a pointer.
build arm64.bin stub.c --target=aarch64-linux-gnu -mcmodel=tiny -mbranch-protection=bti -fomit-frame-pointer
build map_arm64.bin map.c --target=aarch64-linux-gnu -mcmodel=tiny -fomit-frame-pointer
