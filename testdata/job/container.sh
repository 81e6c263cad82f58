#!/bin/sh
# Runs a command in a root of its own, with a private /tmp and the files of the current folder in /app. It is started
# in new mount and pid namespaces.
set -eu
files=$PWD
root=$(mktemp -d "$files/.root.XXXXXX")
mount -t tmpfs -o mode=755 none "$root"
cd "$root"
mkdir app old proc tmp
chmod 1777 app tmp
for name in bin dev lib lib64 sbin sys usr; do
    if [ -L "/$name" ]; then
        cp -P "/$name" .
    elif [ -d "/$name" ]; then
        mkdir "$name"
        mount --rbind "/$name" "$name"
    fi
done
find "$files" -maxdepth 1 -type f -exec cp -t app {} +
mount -t proc proc proc
PATH=$PATH:/usr/sbin:/sbin pivot_root . old
umount -l /old
cd /app
exec "$@"
