package testenv

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"runtime"
	"testing"
)

// BPFObject compiles testdata/bpf/NAME.bpf.c, and returns the object's path and its bytes.
func BPFObject(tb testing.TB, name string, flags ...string) (string, []byte) {
	tb.Helper()
	machine, triple := "x86", "x86_64"
	if runtime.GOARCH == "arm64" {
		machine, triple = "arm64", "aarch64"
	}
	flags = append([]string{"--target=bpf", "-O2", "-g", "-c", "-D__TARGET_ARCH_" + machine, "-I/usr/include/" + triple + "-linux-gnu",
		"-idirafter", "/usr/" + triple + "-linux-gnu/include"}, flags...) // where an emulated test finds that processor's headers
	path := Compile(tb, "clang-19", "bpf/"+name+".bpf.c", flags...)
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return path, data
}

// EmbeddedObject returns the eBPF object that a libbpf skeleton embeds in a program.
func EmbeddedObject(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	for {
		at := bytes.Index(data[1:], []byte(elf.ELFMAG))
		if at < 0 {
			tb.Fatalf("%s embeds no object", path)
		}
		data = data[1+at:]
		var header elf.Header64
		if _, err := binary.Decode(data, binary.LittleEndian, &header); err == nil && elf.Machine(header.Machine) == elf.EM_BPF {
			return data[:header.Shoff+uint64(header.Shnum)*uint64(header.Shentsize)]
		}
	}
}
