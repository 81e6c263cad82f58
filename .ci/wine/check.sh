#!/usr/bin/env bash
# Runs the Windows build under Wine, and checks that it prints what the Linux build prints. Usage: check.sh XTOP.EXE
set -euo pipefail
program=$(realpath "$1")
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
export WINEPREFIX=$scratch/prefix WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8 TZ=UTC
trap '/usr/lib/wine/wineserver64 --kill || true; rm -rf "$scratch"' EXIT

build_missing_library() {
    printf 'LIBRARY advapi32.dll\nEXPORTS\nSystemFunction036\n' >"$scratch/advapi32.def"
    llvm-dlltool-19 -m i386:x86-64 -d "$scratch/advapi32.def" -l "$scratch/advapi32.lib"
    clang-19 --target=x86_64-pc-windows-msvc -O2 -c .ci/wine/bcryptprimitives.c -o "$scratch/library.obj"
    lld-link-19 /dll /noentry "/out:$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" "$scratch/library.obj" "$scratch/advapi32.lib"
}

# same INPUT ARGUMENT... runs both builds with that text on standard input.
same() {
    local input=$1
    shift
    echo "xtop $*"
    "$scratch/xtop" "$@" <<<"$input" >"$scratch/linux"
    [ -s "$scratch/linux" ]
    /usr/lib/wine/wine64 "$program" "$@" <<<"$input" >"$scratch/windows"
    sed 's/ GMT,/ UTC,/' "$scratch/windows" | diff "$scratch/linux" - # Windows has its own names for time zones
}

go build -ldflags='-s -w' -o "$scratch/xtop" .
/usr/lib/wine/wine64 wineboot --init 2>/dev/null
build_missing_library

recording=testdata/recordings/h200-pytorch-train.xtop
same '' report $recording
same '' report --json --view launches $recording
same '' export --format folded $recording
same '' diff $recording $recording
same 'main;work 3' report --json --view top -
same 'b7 00 00 00 2a 00 00 00 95 00 00 00 00 00 00 00' bpf exec
same '' bpf verify engine/testdata/count.bpf.o

left=$(find "$WINEPREFIX" -name 'xtop-*')
[ -z "$left" ] || { echo "a temporary file was left: $left"; exit 1; }
