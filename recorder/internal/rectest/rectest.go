// Package rectest makes recordings with known contents, on a clock that the test moves.
package rectest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// Origin is when a Recording starts, unless its options say otherwise.
const Origin = recorder.Time(1000*time.Second + 123)

// Period is that of the samples of a Recording.
const Period = 10 * time.Millisecond

// A Recording is a Writer in a temporary directory.
type Recording struct {
	*recorder.Writer
	Path string

	tb      testing.TB
	start   recorder.Time
	elapsed atomic.Int64
}

// New starts a recording of pid 7 on the host "node", unless o says otherwise.
func New(tb testing.TB, o recorder.Options) *Recording {
	tb.Helper()
	if o.Host == "" {
		o.Host = "node"
	}
	if o.Start == 0 {
		o.Start = Origin
	}
	if o.Wall.IsZero() {
		o.Wall = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	}
	r := &Recording{Path: filepath.Join(tb.TempDir(), "test.xtop"), tb: tb, start: o.Start}
	o.Target, o.PID = "toy", 7
	o.Clock = func() recorder.Time { return r.At(time.Duration(r.elapsed.Load())) }
	var err error
	if r.Writer, err = recorder.Create(r.Path, o); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = r.Close() })
	return r
}

// At returns the instant d after the start.
func (r *Recording) At(d time.Duration) recorder.Time { return r.start.Add(d) }

// Advance sets the clock to d after the start, and writes what has been emitted.
func (r *Recording) Advance(d time.Duration) {
	r.tb.Helper()
	r.elapsed.Store(int64(d))
	if err := r.Flush(); err != nil {
		r.tb.Fatal(err)
	}
}

// Sample emits a sample of pid 7, with a stack as for Stack.
func (r *Recording) Sample(at time.Duration, stack string) {
	r.Emit(&recorder.Sample{Time: r.At(at), PID: 7, TID: 7, Period: Period, Stack: Stack(stack)})
}

// Finish closes the recording and opens it.
func (r *Recording) Finish() *query.Session {
	r.tb.Helper()
	if err := r.Close(); err != nil {
		r.tb.Fatal(err)
	}
	return Open(r.tb, r.Path)
}

// Follow returns a live session that ends with the test.
func (r *Recording) Follow() *query.Session {
	r.tb.Helper()
	s, err := query.Follow(r.Writer)
	return closeLater(r.tb, s, err)
}

// Open returns a session that ends with the test.
func Open(tb testing.TB, paths ...string) *query.Session {
	tb.Helper()
	s, err := query.Open(paths...)
	return closeLater(tb, s, err)
}

func closeLater(tb testing.TB, s *query.Session, err error) *query.Session {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

// Stack makes a stack from names, root first, between semicolons. A name that starts with _ is the interpreter's.
func Stack(path string) recorder.Stack {
	var stack recorder.Stack
	for _, name := range slices.Backward(strings.Split(path, ";")) {
		stack.Frames = append(stack.Frames, recorder.Frame{Symbol: &recorder.Symbol{Name: name}, Interpreter: strings.HasPrefix(name, "_")})
	}
	return stack
}

// Paths returns the weight of each call path of a flame graph, written as for Stack.
func Paths(root *query.Node) map[string]int64 {
	paths := map[string]int64{}
	var walk func(prefix string, n *query.Node)
	walk = func(prefix string, n *query.Node) {
		for _, child := range n.Children {
			if child.Self > 0 {
				paths[prefix+child.Name] += child.Self
			}
			walk(prefix+child.Name+";", child)
		}
	}
	walk("", root)
	return paths
}

// CPUPaths is Paths for the samples that f selects.
func CPUPaths(s *query.Session, f query.Filter) map[string]int64 {
	return Paths(s.Profile(f, query.CPU).Flame(query.FlameOptions{}))
}

// Symbols is a Symbolizer in which function fN holds the addresses from N*256 on.
type Symbols struct {
	// Before is called before each lookup of a function, and Lines answers for Source, if they are set.
	Before func(addr uint64)
	Lines  func(addr uint64) []recorder.Symbol
}

// Module returns a module that s names.
func (s Symbols) Module() *recorder.Module {
	return &recorder.Module{BuildID: "0123abcd", Path: "/lib/libtoy.so", Symbols: s}
}

// Function implements recorder.Symbolizer.
func (s Symbols) Function(addr uint64) recorder.Symbol {
	if s.Before != nil {
		s.Before(addr)
	}
	return recorder.Symbol{Name: fmt.Sprint("f", addr>>8)}
}

// Source implements recorder.Symbolizer.
func (s Symbols) Source(addr uint64) []recorder.Symbol {
	if s.Lines == nil {
		return nil
	}
	return s.Lines(addr)
}
