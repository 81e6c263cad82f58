//go:build unix

package causal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/experiments"
	"xtop/internal/target"
	"xtop/recorder"
)

// Ticks cost the target time, so they are frequent only where they tell when a thread is in the region.
const (
	settlingTicks = 4003 * time.Microsecond
	samplingTicks = 1009 * time.Microsecond
)

const (
	maxSampled = 512 // threads
	// tendEvery is how long a thread that objects to ticks may have to wait.
	tendEvery = 20 * time.Millisecond
	// ticksReturnWithin is how long sampled regions wait for a thread that has lost its ticks. Without it they may seem not to run.
	ticksReturnWithin = 3 * time.Second
)

// settlesSeldom reports whether the thread needs ticks to pay in good time. The others are better off without: a clock
// has a timer set at every switch of threads, which lengthens a server's request more than all the hooks do.
func (t *thread) settlesSeldom() bool { return t.justRan > time.Duration(t.justHits)*settlingTicks/4 }

func (s *study) paysAtTicks(t *thread) bool {
	return s.backend.name() == experiments.Portable && t.settlesSeldom()
}

// arm finds the busy threads that need ticks, and those of them that can have ticks or else stops.
func (s *study) arm(ctx context.Context) {
	m := &s.members
	if m.armed {
		return
	}
	samples := slices.ContainsFunc(s.regions, (*region).sampled)
	busy := slices.DeleteFunc(slices.Collect(maps.Values(m.threads)), func(t *thread) bool {
		return t.justRan < 2*settlingTicks || !samples && !s.paysAtTicks(t)
	})
	slices.SortFunc(busy, func(a, b *thread) int { return cmp.Compare(b.justRan, a.justRan) })
	var clocked []*thread
	m.stoppable = nil
	for _, t := range busy[:min(len(busy), maxSampled)] {
		if t.tryClock(); !t.process.clockless {
			clocked = append(clocked, t)
		} else if samples && t.process.takesStops() {
			m.stoppable = append(m.stoppable, t)
		}
	}
	m.tickable = s.tickable(ctx, clocked)
	if !slices.ContainsFunc(busy, func(t *thread) bool { return time.Since(t.unfitSince) < ticksReturnWithin }) {
		m.awaitedSince = time.Time{}
	} else if m.awaitedSince.IsZero() {
		m.awaitedSince = time.Now()
	}
	m.armed = !m.awaitsTicks()
	for _, r := range s.regions {
		r.located = false
	}
}

// awaitsTicks ends in time even if threads take turns at losing them.
func (m *members) awaitsTicks() bool { return time.Since(m.awaitedSince) < ticksReturnWithin }

func (t *thread) setFit(fit bool) {
	if fit {
		t.unfitSince = time.Time{}
	} else if t.fit {
		t.unfitSince = time.Now()
	}
	t.fit = fit
}

func (t *thread) tryClock() {
	p := t.process
	if p.clocksTried {
		return
	}
	err := t.whyNoClock()
	if p.clocksTried = !errors.Is(err, target.ErrGone); p.clocksTried && err != nil {
		p.clockless, p.noTicks = true, err
	}
}

func (p *member) takesStops() bool {
	if p.noStops == nil {
		p.noStops = ledger.MayStop(p.mappings)
	}
	return p.noStops == nil
}

// A test tells whether a thread that stands still is in a region.
type test func(*target.Stopped) bool

func (s *study) testFor(r *region, p *member) test {
	if r.kind == ownCode || r.kind == sourceLine {
		ranges := r.code.in(p)
		return func(t *target.Stopped) bool {
			regs, err := t.Regs()
			return err == nil && slices.ContainsFunc(ranges, func(in ledger.Range) bool { return in.Start <= regs.PC && regs.PC < in.End })
		}
	}
	interpreter := s.Stacks.Process(p.Process).Python()
	if interpreter == nil {
		return nil
	}
	return func(t *target.Stopped) bool {
		frames := interpreter.Calls(t.TID).Frames
		if r.kind == pythonOwnCode {
			frames = frames[:min(1, len(frames))]
		}
		return slices.ContainsFunc(frames, func(f recorder.Frame) bool { return f.Symbol != nil && namesPython(r.name, f.Symbol.Name) })
	}
}

// startStops samples the threads that have no clocks, until the function that it returns is called.
func (s *study) startStops(ctx context.Context, r *region) (end func()) {
	if !r.sampled() || len(s.members.stoppable) == 0 {
		return func() {}
	}
	series := &stops{observer: s.books.Observer(), tests: map[*member]test{}, failures: map[*member]error{}}
	for _, t := range s.members.stoppable {
		if _, known := series.tests[t.process]; !known {
			series.tests[t.process] = s.testFor(r, t.process)
		}
		if series.tests[t.process] != nil {
			series.threads = append(series.threads, t)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { target.StopEach(func() *target.Visit { return series.next(ctx) }) })
	return func() {
		cancel()
		running.Wait()
		for p, err := range series.failures {
			p.noStops, s.members.armed = err, false
		}
	}
}

// stops go round some threads.
type stops struct {
	observer *ledger.Observer
	threads  []*thread
	tests    map[*member]test
	failures map[*member]error

	left  []*thread // of this round
	began time.Time
}

func (s *stops) next(ctx context.Context) *target.Visit {
	for ctx.Err() == nil {
		if len(s.left) == 0 {
			s.awaitRound(ctx)
			continue
		}
		t := s.left[0]
		if s.left = s.left[1:]; s.failures[t.process] != nil {
			continue
		}
		if stat, err := t.process.Stat(t.tid); err != nil || stat.State != 'R' {
			continue
		}
		if s.observer.Approach(t.id) {
			return s.visit(t)
		}
		s.observer.Leave()
	}
	return nil
}

// awaitRound keeps xtop to about a tenth of a core. The gaps vary, so that they keep step with no loop of the job's.
func (s *stops) awaitRound(ctx context.Context) {
	gap := samplingTicks
	if !s.began.IsZero() {
		gap = min(max(gap, 10*time.Since(s.began)), 10*gap)
	}
	sleep(ctx, gap/2+rand.N(gap))
	s.left, s.began = s.threads, time.Now()
}

func (s *stops) visit(t *thread) *target.Visit {
	return &target.Visit{
		Process: t.process.Process, TID: t.tid,
		While: func(stopped *target.Stopped) error {
			defer s.observer.Leave()
			return s.observer.Observe(t.id, s.tests[t.process](stopped))
		},
		Done: func(err error) {
			s.observer.Leave()
			if err != nil && !errors.Is(err, target.ErrGone) && !errors.Is(err, target.ErrUnresponsive) && !errors.Is(err, target.ErrHeld) {
				s.failures[t.process] = err
			}
		},
	}
}
