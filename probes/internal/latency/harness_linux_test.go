package latency_test

import (
	"context"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/probes/internal/latency"
	"xtop/recorder"
)

type runFunc func(context.Context, latency.Config) error

// A scene is a program that waits to cause its events.
type scene struct {
	*testing.T
	*testenv.Program
	dir    string
	input  io.Writer
	events testenv.Events
	budget float64
	stops  []func()
}

func newScene(t *testing.T, name string) *scene {
	t.Helper()
	t.Parallel()
	return startScene(t, testenv.Compile(t, "gcc", "kernel/events.c", "-O2", "-fomit-frame-pointer", "-static"), name)
}

func startScene(t *testing.T, program string, args ...string) *scene {
	t.Helper()
	testenv.Root(t)
	s := &scene{T: t, dir: t.TempDir()}
	cmd := exec.Command(program, append(args, s.dir)...)
	var err error
	if s.input, err = cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	s.Program = testenv.Start(t, cmd)
	return s
}

// probe returns once the probe is on.
func (s *scene) probe(run runFunc) {
	s.Helper()
	job, err := target.NewJob(s.PID)
	if err != nil {
		s.Fatal(err)
	}
	ctx, cancel := context.WithCancel(s.Context())
	started, ended := make(chan struct{}), make(chan error, 1)
	resolver := stacks.NewResolver()
	s.Cleanup(resolver.Close)
	go func() {
		ended <- run(ctx, latency.Config{Job: job, Stacks: resolver, Sink: &s.events, Budget: s.budget, Started: func() { close(started) }})
	}()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.Errorf("%+v", err)
		}
	})
	s.Cleanup(stop)
	s.stops = append(s.stops, stop)
	<-started
}

func (s *scene) signal() {
	if _, err := s.input.Write([]byte{'\n'}); err != nil {
		s.Fatal(err)
	}
}

// play returns the numbers that the program printed, once it is done and the probes have stopped.
func (s *scene) play() (numbers []int64) {
	s.Helper()
	s.signal()
	for line := s.Line(s); line != "done"; line = s.Line(s) {
		for word := range strings.FieldsSeq(line) {
			n, _ := strconv.ParseInt(word, 10, 64)
			numbers = append(numbers, n)
		}
	}
	for _, stop := range s.stops {
		stop()
	}
	if s.Failed() {
		s.FailNow()
	}
	for _, loss := range testenv.EventsOf[*recorder.Loss](&s.events) {
		s.Errorf("lost %+v", loss)
	}
	return numbers
}

const anyDetail = "*"

func matches(o recorder.Operation, name, detail string) bool {
	return o.Name == name && (detail == anyDetail || o.Detail == detail)
}

// A row is the sum of the events of one operation.
type row struct {
	recorder.Calls
	errors    map[int]int64
	durations []time.Duration
}

func (s *scene) row(name, detail string) row {
	r := row{errors: map[int]int64{}}
	for _, c := range testenv.EventsOf[*recorder.Calls](&s.events) {
		if !matches(c.Operation, name, detail) {
			continue
		}
		if c.PID != s.PID {
			s.Errorf("pid %d is a stranger, and yet: %+v", c.PID, c.Operation)
		}
		r.Operation, r.Estimated = c.Operation, r.Estimated || c.Estimated
		r.Count, r.Bytes, r.Total = r.Count+c.Count, r.Bytes+c.Bytes, r.Total+c.Total
		for _, e := range c.Errors {
			r.errors[e.Errno] += e.Count
		}
		for bucket, n := range c.Buckets {
			r.durations = append(r.durations, slices.Repeat([]time.Duration{recorder.BucketMiddle(bucket)}, int(n))...)
		}
	}
	slices.Sort(r.durations)
	return r
}

func (s *scene) expect(name, detail string, count, bytes int64) {
	s.Helper()
	if r := s.row(name, detail); r.Count != count || r.Bytes != bytes || r.Estimated {
		s.Errorf("%s of %q: %d cases and %d bytes, want exactly %d and %d", name, detail, r.Count, r.Bytes, count, bytes)
		for _, c := range testenv.EventsOf[*recorder.Calls](&s.events) {
			s.Logf("%+v: %d", c.Operation, c.Count)
		}
	}
}

// caseThrough returns a slow case whose whole stack holds those functions in that order.
func (s *scene) caseThrough(name, detail string, functions ...string) *recorder.SlowCall {
	s.Helper()
	var seen []string
	for _, c := range testenv.EventsOf[*recorder.SlowCall](&s.events) {
		if !matches(c.Operation, name, detail) {
			continue
		}
		user := c.Stack // naming kernel frames would read all the kernel's symbols
		user.Frames = slices.DeleteFunc(slices.Clone(user.Frames), func(f recorder.Frame) bool {
			return f.Module != nil && f.Module.Kind == recorder.FrameKernel
		})
		missing := functions
		for _, function := range testenv.Names(user) {
			if function, _, _ = strings.Cut(function, "."); len(missing) > 0 && function == missing[0] {
				missing = missing[1:]
			}
		}
		if len(missing) == 0 && c.Stack.Cut == 0 && c.PID == s.PID {
			return c
		}
		seen = append(seen, strings.Join(testenv.Names(user), ";")+" "+c.Stack.Cut.String())
	}
	s.Errorf("no case of %s of %q has a whole stack through %v: %q", name, detail, functions, seen)
	return &recorder.SlowCall{}
}
