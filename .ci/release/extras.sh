#!/bin/sh
# Writes the manual page and the completions that a release ships into .extras/. Usage: extras.sh VERSION
set -eu
cd "$(dirname "$0")/../.."

umask 022
rm -rf .extras
mkdir -p .extras/completions
CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X xtop/internal/cli.release=$1" -o .extras/xtop .
.extras/xtop man >.extras/xtop.1
gzip -9n .extras/xtop.1
for shell in bash zsh fish; do
    .extras/xtop completion $shell >.extras/completions/xtop.$shell
done
.extras/xtop completion powershell >.extras/completions/xtop.ps1
rm .extras/xtop
