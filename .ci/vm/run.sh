#!/usr/bin/env bash
# Boots Debian's kernels under qemu and runs tests there. As root, with the packages of .ci/install.sh:
#
#   .ci/vm/run.sh                              what .ci/vm/suites lists, on the x86-64 kernels
#   .ci/vm/run.sh -k 6.18-arm64                what .ci/vm/suites-arm64 lists. 6.18-arm64-16k has pages of 16 kB
#   .ci/vm/run.sh [-k 6.18] -f FILE            what another such file lists
#   .ci/vm/run.sh [-k 6.18] PACKAGE REGEXP...  some tests of some packages
#
# The clock of the guest 6.18-icount counts instructions, so what is timed there does not depend on this machine's load.
#
# XTOP_VM_SECONDS limits a guest's life, and XTOP_VM_PATIENCE the seconds for which a test waits for one thing.
#
# The guest sees this machine's /usr and /etc, the checkout and the CI cache, read-only and at the same paths. So it
# has every tool that the tests have here. Its compilers are stand-ins that ask this machine to do the work.
# The arm64 guest has a few of Debian's arm64 packages in place of /usr and /etc.
set -euo pipefail
cd "$(dirname "$0")/../.."

# shellcheck source=.ci/vm/kernels.sh
source .ci/vm/kernels.sh

compilers=(gcc g++ clang-19 musl-gcc rustc go)
time_limit=${XTOP_VM_SECONDS:-900}

# suites prints the lines of .ci/vm/suites, or those that the command line asks for.
suites() {
    if [ ${#wanted[@]} -gt 0 ]; then
        printf '%s all %s\n' "${wanted[@]}"
    else
        grep -Ev '^(#|$)' "${chosen_list:-$suite_list}"
    fi
}

test_binary() { echo "$work/built/$(tr -c 'a-z0-9\n' _ <<<"$1").test"; }

build_tests() {
    mkdir "$work/built"
    for package in $(suites | cut -d' ' -f1 | sort -u); do
        local tags=vm
        if suites | grep "^$package .*Long" >/dev/null; then tags+=,long; fi
        if [ "$package" = ./gpu/meters ]; then
            XTOP_SYSROOT=${XTOP_SYSROOT:-$cache/sysroot/x86_64-conda-linux-gnu/sysroot} gpu/meters/build-helper.sh "$arch"
            tags+=,embedhelper
        fi
        CGO_ENABLED=0 GOARCH=$arch go test -c -vet=off -tags "$tags" -ldflags=-w -o "$(test_binary "$package")" "$package"
    done
    if suites | grep -q e2e; then
        CGO_ENABLED=0 GOARCH=$arch go build -buildvcs=false -ldflags=-w -o "$work/built/xtop" .
    fi
    for compiler in "${compilers[@]}"; do
        ln -s "$PWD/.ci/vm/compile.sh" "$work/built/$compiler"
    done
}

# write_job SERIES prints the script that the guest runs.
write_job() {
    local n=0 package kernels tests limit=$((time_limit - 20))
    [[ $1 != *-icount ]] || limit=0 # its clock races ahead while it waits for this machine
    printf 'export %s=%q\n' PATH "$work/built:$PATH" HOME /tmp XTOP_TEST_VM "$1" XTOP_TEST_BINARY "$work/built/xtop" \
        XTOP_TEST_PYTHONS /usr/bin/python3 XTOP_TEST_PATIENCE "${XTOP_VM_PATIENCE:-480}s"
    while read -r package kernels tests; do
        [[ $kernels == all && ($1 != *-icount || ${#wanted[@]} -gt 0) || ,$kernels, == *,$1,* ]] || continue
        n=$((n + 1))
        echo "$package" >"$work/$1/exchange/$n.package"
        printf 'cd %q && %q -test.v=test2json -test.timeout=%ds -test.run=%q >>/exchange/%d.log 2>&1 || true\n' \
            "$PWD/$package" "$(test_binary "$package")" "$limit" "$tests" "$n"
    done < <(suites)
}

pack_initrd() {
    local root=$work/$1/root
    mkdir -p "$root/boot"
    cp "$system/bin/busybox" "$root/boot"
    cp -r "$(kernel_folder "$1")/modules" "$root/boot"
    cp .ci/vm/init.sh "$root/init"
    printf '%s\n' "${shared[@]}" >"$root/boot/shared"
    write_job "$1" >"$root/boot/job"
    (cd "$root" && find . | cpio --quiet --create --format newc) >"$work/$1/initrd"
}

# share_read_only SERIES serves the shared folders from a mount namespace in which they cannot be written.
share_read_only() {
    # shellcheck disable=SC2016 # the inner shell expands them
    exec unshare --mount bash -euc '
        dir=$1 system=$2 && shift 2
        for folder; do
            mkdir -p "$dir/export$folder"
            case $folder in /usr | /etc) from=$system$folder ;; *) from=$folder ;; esac
            mount --bind -o ro "$from" "$dir/export$folder"
        done
        exec /usr/lib/qemu/virtiofsd --socket-path="$dir/host.sock" -o source="$dir/export",cache=always,sandbox=chroot,log_level=err 2>"$dir/host.errors"
    ' - "$work/$1" "$system" "${shared[@]}"
}

# shellcheck disable=SC2317 # these are called by a computed name
compile_for_amd64() { "$@"; }

# shellcheck disable=SC2317
compile_for_arm64() {
    local compiler=$1
    local clang=(--target=aarch64-linux-gnu "--sysroot=$system" -fuse-ld=lld-19 -Qunused-arguments)
    shift
    case $compiler in
    gcc) aarch64-linux-gnu-gcc "--sysroot=$system" "$@" ;;
    g++) clang++-19 "${clang[@]}" "$@" ;;
    clang-19) if [[ $* == *=bpf* ]]; then clang-19 "-I$system/usr/include/aarch64-linux-gnu" "$@"; else clang-19 "${clang[@]}" "$@"; fi ;;
    musl-gcc) aarch64-linux-gnu-gcc -specs "$system/usr/lib/aarch64-linux-musl/musl-gcc.specs" "$@" ;;
    go) GOARCH=arm64 CC=aarch64-linux-gnu-gcc go "$@" ;;
    *) echo "there is no $compiler for arm64" && return 127 ;;
    esac
}

# serve_compilers FOLDER answers the requests of compile.sh.
serve_compilers() {
    local request words status
    while sleep 0.1; do
        for request in "$1"/*/request; do
            [ -e "$request" ] || continue
            mapfile -d '' words <"$request"
            rm "$request"
            status=0
            if [[ " ${compilers[*]} " == *" ${words[0]} "* ]]; then
                (cd "${words[1]}" && CGO_ENABLED=1 "compile_for_$arch" "${words[0]}" "${words[@]:2}") >"${request%/*}/text" 2>&1 || status=$?
            else
                status=127
            fi
            echo "$status" >"${request%/*}/answer"
            mv "${request%/*}/answer" "${request%/*}/status"
        done
    done
}

boot() {
    local dir=$work/$1 servers=() clock=()
    [[ $1 != *-icount ]] || clock=(-icount 'shift=0,sleep=off')
    mkdir -p "$dir/exchange"
    chmod 777 "$dir/exchange"
    pack_initrd "$1"
    truncate --size 2G "$dir/disk"
    mkfs.ext4 -q -O ^has_journal "$dir/disk"

    share_read_only "$1" &
    servers+=($!)
    /usr/lib/qemu/virtiofsd --socket-path="$dir/exchange.sock" -o source="$dir/exchange",cache=none,sandbox=chroot,log_level=err 2>"$dir/exchange.errors" &
    servers+=($!)
    serve_compilers "$dir/exchange" &
    servers+=($!)
    for _ in $(seq 100); do
        [[ -S $dir/host.sock && -S $dir/exchange.sock ]] || sleep 0.1
    done

    # With a thread for each CPU, qemu loses patches of code: an x86-64 guest panics, and on arm64 a tracepoint stays off.
    # Without no_timer_check, an x86-64 guest panics on a busy host.
    timeout --foreground "$time_limit" "${emulator[@]}" "${clock[@]}" -accel tcg,thread=single -smp 2 -m 2G \
        -object memory-backend-memfd,id=memory,size=2G,share=on -machine memory-backend=memory \
        -nodefaults -display none -no-reboot -serial "file:$dir/console" \
        -chardev "socket,id=host,path=$dir/host.sock" -device vhost-user-fs-pci,chardev=host,tag=host \
        -chardev "socket,id=exchange,path=$dir/exchange.sock" -device vhost-user-fs-pci,chardev=exchange,tag=exchange \
        -drive "file=$dir/disk,format=raw,if=virtio,cache=unsafe" \
        -kernel "$(kernel_folder "$1")/vmlinuz" -initrd "$dir/initrd" \
        -append "console=$console quiet panic=-1 no_timer_check mitigations=off tsc=reliable init_on_alloc=0 xtop.exchange=$dir/exchange" || true
    kill "${servers[@]}" 2>/dev/null || true
}

# verdict SERIES prints the results, and fails unless every suite ran to its end and passed.
verdict() {
    local exchange=$work/$1/exchange
    echo "-- Linux $(cat "$exchange/release" 2>/dev/null || echo "$1")"
    if [ ! -e "$exchange/finished" ]; then
        echo "The guest did not finish. Its tests have said:"
        tr -d '\026' < <(cat "$exchange"/*.log)
        echo "Its console ends:"
        tail -n 40 "$work/$1/console" "$work/$1"/*.errors
        return 1
    fi
    [ -z "${XTOP_VM_VERBOSE:-}" ] || tr -d '\026' < <(cat "$exchange"/*.log)
    for package in "$exchange"/*.package; do
        go tool test2json -p "$(cat "$package")" <"${package%.package}.log"
    done | go run ./.ci/testlog
}

# replay SERIES reads here the recordings that the guest has left, each beside the stacks that it read there.
replay() {
    local recording
    for recording in "$work/$1"/exchange/*.xtop; do
        [ -e "$recording" ] || continue
        CGO_ENABLED=0 go build -buildvcs=false -ldflags=-w -o "$work/xtop" . &&
            "$work/xtop" export "$recording" --format folded | diff - "${recording%.xtop}.folded" &&
            "$work/xtop" report "$recording" --view calls >/dev/null || return
        echo "replayed ${recording##*/}"
    done
}

series=("${kernel_series[@]}")
[ $# -gt 0 ] || series+=(6.18-icount)
if [ "${1:-}" = -k ]; then
    series=("$2")
    shift 2
fi
if [ "${1:-}" = -f ]; then
    chosen_list=$2
    shift 2
fi
wanted=("$@")

arch=$(architecture "${series[0]}")
if [ "$arch" = arm64 ]; then
    # This processor has pointer authentication, BTI and SVE. Its own signing algorithm is quicker to emulate.
    emulator=(qemu-system-aarch64 -machine virt -cpu 'max,pauth-impdef=on,sve256=on,sme=off')
    console=ttyAMA0 system=$arm64_root suite_list=.ci/vm/suites-arm64
    fetch_arm64_root
else
    emulator=(qemu-system-x86_64 -machine q35 -cpu max)
    console=ttyS0 system='' suite_list=.ci/vm/suites
fi

work=$(mktemp -d -p "$cache" vm.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
shared=(/usr /etc "$cache" "$PWD")

fetch_kernels "${series[@]}"
build_tests
for kernel in "${series[@]}"; do
    boot "$kernel" &
done
wait
status=0
for kernel in "${series[@]}"; do
    verdict "$kernel" && replay "$kernel" || status=1
done
exit "$status"
