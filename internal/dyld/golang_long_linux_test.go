//go:build long

package dyld

import (
	"bytes"
	"debug/gosym"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/machofile"
	"xtop/internal/testenv"
	"xtop/internal/testenv/machotest"
)

func TestLongStrippedGo(t *testing.T) {
	dir := t.TempDir()
	source := write(t, filepath.Join(dir, "main.go"), []byte("package main\n\nfunc main() { println() }\n"))
	build := exec.Command(testenv.Tool(t, "go"), "build", "-ldflags=-s -w", "-o", filepath.Join(dir, "main"), source)
	build.Env = append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	im := machotest.Open(t, filepath.Join(dir, "main"))
	data, _ := im.Section("__gopclntab").Data()
	known, err := gosym.NewTable(nil, gosym.NewLineTable(data, im.Section("__text").Addr))
	if err != nil {
		t.Fatal(err)
	}
	names := symbolizer(elffile.FromMachO(machofile.Slices(bytes.NewReader(im.Bytes))[0]), "main")
	for _, name := range []string{"main.main", "runtime.mallocgc", "runtime.goexit"} {
		addr := known.LookupFunc(name).Entry
		file, line, _ := known.PCToLine(addr)
		if got := names.Source(addr); names.Function(addr).Name != name || len(got) != 1 || got[0].File != file || got[0].Line != line {
			t.Errorf("got %v, want %s at %s:%d", got, name, file, line)
		}
	}
}
