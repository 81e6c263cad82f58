#!/bin/sh
# Compiles and links C that goes into other programs, against glibc 2.17, so that it loads on any node.
#
# Usage: XTOP_SYSROOT=DIR .ci/cc.sh amd64|arm64 ARGUMENTS...
set -eu

if [ ! -d "${XTOP_SYSROOT:-}" ]; then
	cat >&2 <<'TEXT'
XTOP_SYSROOT must name a glibc 2.17 sysroot for x86-64, with that for arm64 beside it. Get them with:
  micromamba create -y -p ~/sysroot -c conda-forge sysroot_linux-64=2.17 sysroot_linux-aarch64=2.17
  export XTOP_SYSROOT=~/sysroot/x86_64-conda-linux-gnu/sysroot
TEXT
	exit 2
fi

case $1 in
amd64) machine=x86_64 own= ;;
arm64) machine=aarch64 own='-mno-outline-atomics -mbranch-protection=bti' ;;
*) echo "cc.sh: $1 is neither amd64 nor arm64" >&2 && exit 2 ;;
esac
shift
libgcc=$("$machine-linux-gnu-gcc" -print-libgcc-file-name)

# shellcheck disable=SC2086 # own is a list
exec clang-19 --target="$machine-linux-gnu" --sysroot="$XTOP_SYSROOT/../../$machine-conda-linux-gnu/sysroot" \
	--gcc-install-dir="${libgcc%/*}" $own "$@"
