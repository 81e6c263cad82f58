version: 2
project_name: xtop

before:
  hooks:
    # Needs clang-19, lld and XTOP_SYSROOT; the script says where to get the last.
    - gpu/meters/build-helper.sh

builds:
  - env: [CGO_ENABLED=0]
    targets: [linux_amd64_v1]
    flags: [-trimpath]
    tags: [embedhelper]
    ldflags: ["-s -w -X xtop/internal/cli.release={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [LICENSE, README*, docs/*]

checksum:
  name_template: checksums.txt
