package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A Toy is one build of the program whose time splits 60/30/10: root_loop > step > w60, w30 or w10 > spin.
type Toy struct {
	Name string
	// Prefix starts the names of its functions: "main." in Go.
	Prefix   string
	compiler string
	source   string
	flags    []string
}

// Toys are the builds in each compiled language, none with frame pointers unless the language insists.
var Toys = []Toy{
	{"c", "", "gcc", "split.c", []string{"-O2", "-fomit-frame-pointer"}},
	{"c++", "", "g++", "split.cpp", []string{"-O2", "-fomit-frame-pointer"}},
	{"rust", "split::", "rustc", "split.rs", []string{"-O"}},
	{"go", "main.", "go", "split.go", nil},
	{"go-stripped", "main.", "go", "split.go", []string{"-ldflags=-s -w"}},
}

// Build compiles the toy and returns the program's path.
func (t Toy) Build(tb testing.TB) string {
	tb.Helper()
	if t.compiler == "go" {
		return CompileGo(tb, "split/"+t.source, t.flags...)
	}
	return Compile(tb, t.compiler, "split/"+t.source, t.flags...)
}

// CompileGo builds source, a Go file or package under testdata/, and returns the output's path. A package may use cgo.
func CompileGo(tb testing.TB, source string, flags ...string) string {
	tb.Helper()
	out := filepath.Join(Dir(tb), strings.TrimSuffix(filepath.Base(source), ".go"))
	args := append(append([]string{"build", "-buildvcs=false", "-o", out}, flags...), "./testdata/"+source)
	cmd := exec.Command(Tool(tb, "go"), args...)
	cmd.Dir = Path(tb, ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	if text, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("go %v: %v\n%s", args, err, text)
	}
	return out
}
