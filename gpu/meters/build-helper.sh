#!/bin/sh
# Builds the NVML helper that `CGO_ENABLED=0 go build -tags embedhelper` embeds. It links against glibc 2.17, so
# that it runs wherever NVIDIA's driver does.
#
# Usage: XTOP_SYSROOT=DIR gpu/meters/build-helper.sh [amd64|arm64]
set -eu

here=$(cd "$(dirname "$0")" && pwd)
export GOOS=linux GOARCH="${1:-amd64}" CGO_ENABLED=1
"$here/../../.ci/cc.sh" "$GOARCH" --version >/dev/null # it says what is missing

export CC="$here/../../.ci/cc.sh $GOARCH"
export CGO_CFLAGS="-O2 -Wno-deprecated-declarations"
# Go's linker would add -no-pie itself, but tries it on a compiler without CC's arguments.
export CGO_LDFLAGS="-fuse-ld=lld -static-libgcc -no-pie"
go build -C "$here" -trimpath -buildvcs=false -ldflags='-s -w' -o "$here/nvml-helper.$GOARCH" ./internal/nvmlhelper
