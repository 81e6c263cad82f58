#!/bin/sh
# Builds NAME_linux_amd64.so and NAME_linux_arm64.so, libraries that xtop loads into targets.
#
# Usage: .ci/library.sh NAME ARGUMENTS...
set -eu

name=$1
shift
for arch in amd64 arm64; do
	library=${name}_linux_$arch.so
	"$(dirname "$0")/cc.sh" $arch -O2 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fno-ident -shared -fuse-ld=lld-19 \
		-Wl,-z,now,-z,nodelete,--build-id "$@" -o "$library"
	llvm-objcopy-19 --strip-debug --remove-section=.comment "$library"
	chmod 644 "$library"
done
