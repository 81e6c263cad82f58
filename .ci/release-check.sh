#!/usr/bin/env bash
# Builds a snapshot release, and checks that its binary is static and reads a GPU through the helper that it embeds.
set -euo pipefail
cd "$(dirname "$0")/.."

goreleaser release --snapshot --clean --config goreleaser.yaml

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar --extract --file dist/xtop_*_linux_amd64.tar.gz --directory "$scratch" xtop
"$scratch/xtop" version

headers=$(readelf --program-headers "$scratch/xtop")
if grep -E 'INTERP|DYNAMIC' <<<"$headers"; then
    echo "the release is not static" >&2
    exit 1
fi

gcc -shared -fPIC testdata/fakegpu/nvml.c -o "$scratch/libnvidia-ml.so.1"
findings=$(LD_LIBRARY_PATH=$scratch "$scratch/xtop" doctor)
echo "$findings"
if ! grep -qE '^gpu +ok' <<<"$findings"; then
    echo "the embedded helper did not reach NVML" >&2
    exit 1
fi
