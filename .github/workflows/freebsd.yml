name: FreeBSD

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # The second is emulated, so it runs only the tests of the system's own layer.
        include:
          - { arch: x86_64, packages: ./... }
          - { arch: aarch64, packages: ./internal/target/... ./internal/e2e }
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: vmactions/freebsd-vm@v1
        with:
          # Older kernels interrupt the calls of a process that is traced, so xtop does not stop them.
          release: "15.0"
          arch: ${{ matrix.arch }}
          usesh: true
          copyback: false
          prepare: pkg install -y go python3
          run: |
            set -e
            export CGO_ENABLED=0 GOFLAGS=-buildvcs=false GOTOOLCHAIN=auto
            go run . doctor
            go test -count=1 -timeout 90m ${{ matrix.packages }}
