#!/bin/sh
# Builds the agent against glibc 2.17, so that it loads on any node. XTOP_SYSROOT names the sysroot of conda-forge's
# sysroot_linux-64=2.17.
set -eu
: "${XTOP_SYSROOT:?set it to a glibc 2.17 sysroot; see docs/architecture.md}"
clang-19 --sysroot="$XTOP_SYSROOT" --gcc-install-dir="$(dirname "$(gcc -print-libgcc-file-name)")" \
	@src/compile_flags.txt -O2 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fno-ident -shared -static-libgcc \
	-fuse-ld=lld-19 -Wl,-z,now,-z,nodelete,-z,defs,--build-id src/*.c -lpthread -ldl -o agent_linux_amd64.so
llvm-objcopy-19 --strip-debug --remove-section=.comment agent_linux_amd64.so
