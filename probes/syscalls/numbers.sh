#!/bin/sh
# Writes the names of x86-64's system calls, by number, from those of golang.org/x/sys.
set -eu
awk '$1 ~ /^SYS_/ { print $3, tolower(substr($1, 5)) }' \
    "$(go list -m -f '{{.Dir}}' golang.org/x/sys)/unix/zsysnum_linux_amd64.go" >numbers.txt
