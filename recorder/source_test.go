package recorder_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"xtop/recorder"
	"xtop/recorder/query"
)

// compiled is code that has no name until it is listed. Its file has lines of 200 bytes.
type compiled struct{ listed atomic.Bool }

func (c *compiled) Lookup(addr uint64) (recorder.Symbol, bool) {
	if c.listed.Load() {
		return recorder.Symbol{Name: "f", File: "/a.js", Line: int(addr)}, true
	}
	return recorder.Symbol{Name: "[unnamed]"}, false
}

func (*compiled) Function(uint64) recorder.Symbol { panic("Lookup answers this") }
func (*compiled) Source(uint64) []recorder.Symbol { return nil }

var manyLines = slices.Repeat([]string{strings.Repeat("x", 200)}, 100_000)

func (*compiled) ReadSource(string) recorder.SourceText { return recorder.SourceText{Lines: manyLines} }

func TestNamesThatComeLateReachEarlierSamplesWithBoundedSource(t *testing.T) {
	path, code := filepath.Join(t.TempDir(), "r.xtop"), &compiled{}
	w, err := recorder.Create(path, recorder.Options{Sources: func(int) recorder.SourceReader { return code }})
	if err != nil {
		t.Fatal(err)
	}
	module := &recorder.Module{Path: "[Node]", Symbols: code}
	for line := uint64(10); line <= 20_000; line += 10 {
		w.Emit(&recorder.Sample{PID: 7, TID: 7, Stack: recorder.Stack{Frames: []recorder.Frame{{Module: module, Addr: line}}}})
	}
	top := func(finish func() error) (*query.Session, string) {
		if err := finish(); err != nil {
			t.Fatal(err)
		}
		s, err := query.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.Close() })
		first := s.Profile(query.Filter{}, query.CPU).Top(query.FlameOptions{})[0]
		return s, fmt.Sprint(first.Name, " ", first.Self)
	}
	if _, got := top(w.Flush); got != "[unnamed] 2000" {
		t.Errorf("before it is listed: %s", got)
	}
	code.listed.Store(true)
	s, got := top(w.Close)
	if got != "f 2000" {
		t.Fatalf("after it is listed: %s", got)
	}

	file := s.Listing(query.Filter{}, s.Profile(query.Filter{}, query.CPU).Lines(query.FlameOptions{}), query.Function{Name: "f"}, "").Files[0]
	bytes, samples := 0, int64(0)
	for _, line := range file.Lines {
		bytes, samples = bytes+len(line.Text), samples+line.Self
	}
	if bytes < 1e6 || bytes > 11e5 || samples != 2000 || !strings.Contains(file.Note, "left out") {
		t.Errorf("%d samples on %d bytes of source; %q", samples, bytes, file.Note)
	}
}
