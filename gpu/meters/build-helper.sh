#!/bin/sh
# Builds the NVML helper that `CGO_ENABLED=0 go build -tags embedhelper` embeds. It links against glibc 2.17, so
# that it runs wherever NVIDIA's driver does.
#
# Usage: XTOP_SYSROOT=DIR gpu/meters/build-helper.sh [OUTPUT]
set -eu

if [ ! -d "${XTOP_SYSROOT:-}" ]; then
	cat >&2 <<'TEXT'
build-helper.sh: XTOP_SYSROOT must name a glibc 2.17 sysroot. Get one with:
  micromamba create -y -p ~/sysroot -c conda-forge sysroot_linux-64=2.17
  export XTOP_SYSROOT=~/sysroot/x86_64-conda-linux-gnu/sysroot
TEXT
	exit 2
fi

here=$(cd "$(dirname "$0")" && pwd)
output=$(realpath -m "${1:-$here/nvml-helper.amd64}")
gcc_dir=$(dirname "$(gcc -print-libgcc-file-name)")

export GOOS=linux GOARCH=amd64 CGO_ENABLED=1
export CC="clang-19 --sysroot=$XTOP_SYSROOT --gcc-install-dir=$gcc_dir"
export CGO_CFLAGS="-O2 -Wno-deprecated-declarations"
export CGO_LDFLAGS="-fuse-ld=lld -static-libgcc"
go build -C "$here" -trimpath -buildvcs=false -ldflags='-s -w' -o "$output" ./internal/nvmlhelper
