package testenv

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// BPFObject compiles testdata/bpf/NAME.bpf.c, and returns the object's path and its bytes.
func BPFObject(tb testing.TB, name string, flags ...string) (string, []byte) {
	tb.Helper()
	multiarch, err := exec.Command(Tool(tb, "gcc"), "-print-multiarch").Output()
	if err != nil {
		tb.Fatal(err)
	}
	flags = append([]string{"--target=bpf", "-O2", "-g", "-c", "-I/usr/include/" + strings.TrimSpace(string(multiarch))}, flags...)
	path := Compile(tb, "clang-19", "bpf/"+name+".bpf.c", flags...)
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return path, data
}
