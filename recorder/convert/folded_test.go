package convert_test

import (
	"fmt"
	"strings"
	"testing"

	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func wantFolded(t *testing.T, r *rectest.Recording, weight query.Weight, want string) {
	t.Helper()
	var got strings.Builder
	folded, _ := convert.FormatNamed("folded")
	if _, err := folded.Export(&got, r.Finish(), convert.Selection{Weight: weight}); err != nil || got.String() != want {
		t.Errorf("got %v and\n%swant\n%s", err, &got, want)
	}
}

func TestFoldedFrames(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	module := rectest.Symbols{Lines: func(addr uint64) []recorder.Symbol {
		return []recorder.Symbol{{Name: "native", File: "a.c", Line: int(addr)}}
	}}.Module()
	for line := 1; line <= 2; line++ {
		for _, leaf := range []string{"[u8; 4]", "new\nline \xe9 2", ""} {
			r.Emit(&recorder.Sample{Stack: recorder.Stack{Frames: []recorder.Frame{{Symbol: &recorder.Symbol{Name: leaf}}, {Module: module, Addr: uint64(line)}}}})
		}
		python := &recorder.Symbol{Kind: recorder.FramePython, Name: "шаг", File: "/a;b/train.py", Line: line}
		r.Emit(&recorder.Sample{Stack: recorder.Stack{Frames: []recorder.Frame{{Module: module, Addr: 9, Interpreter: true}, {Symbol: python}}}})
	}
	wantFolded(t, r, query.CPU, `native;[u8\x3b 4] 2
native;[unnamed] 2
native;new\nline \xe9 2 2
шаг (/a\x3bb/train.py:1) 1
шаг (/a\x3bb/train.py:2) 1
`)
}

func TestFoldedGPUTimeAddsUpInMicroseconds(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for i := range 5 {
		r.Emit(&recorder.Launch{Name: fmt.Sprint("k", i), Start: r.At(0), End: r.At(1400), Stack: rectest.Stack("main")})
	}
	wantFolded(t, r, query.GPU, "main;k0 1\nmain;k1 2\nmain;k2 1\nmain;k3 2\nmain;k4 1\n")
}
