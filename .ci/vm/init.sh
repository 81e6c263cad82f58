#!/boot/busybox sh
# shellcheck shell=dash
# The guest's first process: it mounts what run.sh shares, runs the job and powers off.
set -e
/boot/busybox --install -s /boot
export PATH=/boot
trap 'poweroff -f' EXIT

mkdir -p /proc /sys /dev /host /exchange /tmp /run /var
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t securityfs securityfs /sys/kernel/security
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ip link set lo up
for module in /boot/modules/*; do
    insmod "$module"
done

mount -t ext4 /dev/vda /tmp
chmod 1777 /tmp
ln -s /tmp /var/tmp
mount -t virtiofs exchange /exchange
mount -t virtiofs -o ro host /host
while read -r folder; do
    mkdir -p "$folder"
    mount --bind "/host$folder" "$folder"
done </boot/shared
for folder in bin sbin lib lib64; do
    ln -s "usr/$folder" "/$folder"
done

# Debian's kernels refuse perf events to plain users. Tests start from the upstream default.
echo 2 >/proc/sys/kernel/perf_event_paranoid
# An emulated interrupt is slow, and the kernel would answer by lowering the sampling rate.
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent

uname -r >/exchange/release
/bin/bash /boot/job
touch /exchange/finished
