# shellcheck shell=bash
# Downloads the guest's kernels into the CI cache, without installing them or changing this machine's apt sources.

cache=${XTOP_CI_CACHE:-/var/cache/xtop-ci}

# shellcheck disable=SC2034 # run.sh reads it
kernel_series=(6.1 6.18)
# Debian withdraws single versions, so the newest of each series is taken.
declare -A kernel_suites=([6.1]=bookworm [6.18]=trixie-backports)

# In the order of loading. One that a kernel has built in is passed over.
guest_modules=(virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk fuse virtiofs loop overlay)

kernel_folder() { echo "$cache/kernels/$1"; }

fetch_kernels() {
    for kernel; do
        [ "$(cat "$(kernel_folder "$kernel")/.modules" 2>/dev/null)" = "${guest_modules[*]}" ] || fetch_kernel "$kernel"
    done
}

fetch_kernel() (
    suite=${kernel_suites[$1]:?no such kernel series}
    folder=$(kernel_folder "$1")
    apt=$(mktemp -d)
    trap 'rm -rf "$apt"' EXIT
    cd "$apt" || exit
    mkdir -p lists/partial
    touch status
    # shellcheck disable=SC2016 # apt expands it
    echo "deb $(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | head -n 1) $suite main" >sources.list
    options=(-o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$apt/lists"
        -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt" -o APT::Sandbox::User=root -o Acquire::Languages=none)
    apt-get "${options[@]}" -qq update
    package=$(apt-cache "${options[@]}" pkgnames "linux-image-$1." | grep -- '-cloud-amd64$' | sort -V | tail -n 1) ||
        { echo "Debian's $suite has no kernel $1 any more: name another series in .ci/vm/kernels.sh" >&2; exit 1; }
    apt-get "${options[@]}" -qq download "$package"
    dpkg-deb --extract linux-image-*.deb image

    rm -rf "$folder"
    mkdir -p "$folder/modules"
    cp image/boot/vmlinuz-* "$folder/vmlinuz"
    for i in "${!guest_modules[@]}"; do
        find image -name "${guest_modules[i]}.ko*" | while read -r module; do
            xz --decompress --force --stdout "$module" >"$folder/modules/$((100 + i))-${guest_modules[i]}.ko"
        done
    done
    echo "${guest_modules[*]}" >"$folder/.modules"
)
