//go:build unix

package collect

import (
	"context"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/symbols"
	"xtop/internal/target"
	"xtop/recorder"
)

// SweepInterval is how often a source calls Sweep.
const SweepInterval = time.Second

// YoungSamples is the number of a program's first samples that are resolved at once, each with fresh mappings.
// It is still loading its libraries then, and may soon be gone.
const YoungSamples = 8

// A Source captures samples and hands them to its Collector.
type Source interface {
	// Run returns once ctx has ended and what was captured has been handed over.
	Run(ctx context.Context) error
	Close()
}

// Config is what every source needs to know.
type Config struct {
	// Probe names the statuses and losses. The cpu probe also reports on Python.
	Probe    string
	Job      *target.Job
	Stacks   *stacks.Resolver
	Sink     recorder.Sink
	Hz       int
	Period   time.Duration
	Budget   float64
	NoPython bool
}

// A Collector emits a source's events. One goroutine uses it at a time.
type Collector struct {
	Config
	// PassedOver is why the next better source is not in use; nil when it was not tried.
	PassedOver error

	processes map[int]*Process
	losses    map[string]int64
	statuses  map[string]recorder.ProbeStatus
	nextSweep time.Time
	sample    recorder.Sample
	frames    []recorder.Frame
}

// New returns a Collector that has emitted nothing yet.
func New(config Config) *Collector {
	return &Collector{
		Config:    config,
		processes: map[int]*Process{},
		losses:    map[string]int64{},
		statuses:  map[string]recorder.ProbeStatus{},
		nextSweep: time.Now().Add(SweepInterval),
	}
}

// Stack resolves a captured stack. Its frames are valid until the next call.
func (c *Collector) Stack(p *Process, in *stacks.Input) recorder.Stack {
	var stack recorder.Stack
	if p.Stacks != nil {
		stack = p.Stacks.Stack(in, c.frames[:0])
	} else {
		stack = unseenStack(in, c.frames[:0])
	}
	c.frames = stack.Frames
	c.count(p, in.TID)
	return stack
}

// Sample resolves a captured stack and emits it as a CPU sample.
func (c *Collector) Sample(p *Process, period time.Duration, in *stacks.Input) {
	c.emit(p, period, in, c.Stack(p, in))
}

// Emit is Sample for a source that has resolved the stack itself.
func (c *Collector) Emit(p *Process, period time.Duration, in *stacks.Input, stack recorder.Stack) {
	c.emit(p, period, in, stack)
	c.count(p, in.TID)
}

func (c *Collector) emit(p *Process, period time.Duration, in *stacks.Input, stack recorder.Stack) {
	if c.Job.Excludes(p.PID) { // it has left the cgroup, and the source has yet to let it go
		return
	}
	c.sample = recorder.Sample{Time: in.Time, PID: p.PID, TID: in.TID, Period: period, Stack: stack}
	c.Sink.Emit(&c.sample)
}

func (c *Collector) count(p *Process, tid int) {
	if t := p.threads[tid]; t != nil {
		t.active = true
	}
	p.active = true
	if p.samples++; p.samples == 1 || p.samples == YoungSamples {
		c.reportPython()
		c.reportJIT()
	}
}

var unknownCode = &recorder.Symbol{Kind: recorder.FrameNative, Name: "[unknown]"}

// unseenStack is the stack of a program that ended before its mappings could be read.
func unseenStack(in *stacks.Input, frames []recorder.Frame) recorder.Stack {
	for i, pc := range in.Kernel {
		if i > 0 {
			pc-- // from the return address into the call
		}
		frames = append(frames, recorder.Frame{Module: symbols.Kernel(), Addr: pc})
	}
	if in.Snapshot.Regs.PC != 0 || len(frames) == 0 {
		return recorder.Stack{Frames: append(frames, recorder.Frame{Symbol: unknownCode}), Cut: recorder.CutUnknownCode}
	}
	return recorder.Stack{Frames: frames}
}

// Lose counts samples that were not taken or not kept.
func (c *Collector) Lose(reason string, count int64) {
	if count > 0 {
		c.losses[reason] += count
	}
}

// SweepDue reports whether it is time to call Sweep.
func (c *Collector) SweepDue() bool { return time.Now().After(c.nextSweep) }

// Sweep emits the losses and forgets the processes and threads that have ended.
func (c *Collector) Sweep() {
	c.nextSweep = time.Now().Add(SweepInterval)
	c.emitLosses()
	c.reportJIT()
	for _, p := range c.processes {
		// A process that has just ended may still have samples on their way.
		if !p.active && (p.Target == nil || c.Job.Member(p.PID) != p.Target) {
			if !p.opened {
				_, _ = c.Job.Add(p.PID) // if it is an orphan by now, no scan would find it
			}
			c.forget(p)
		}
		p.active = false
		for tid, t := range p.threads {
			if !t.active {
				delete(p.threads, tid)
			}
			t.active = false
		}
	}
	c.reportPython()
}

func (c *Collector) emitLosses() {
	for reason, count := range c.losses {
		c.Sink.Emit(&recorder.Loss{Time: recorder.Now(), Probe: c.Probe, Reason: reason, Count: count})
	}
	clear(c.losses)
}

// Start reports the probes that the source has not.
func (c *Collector) Start() { c.reportPython() }

// Finish emits what is still counted.
func (c *Collector) Finish() {
	c.emitLosses()
	c.reportJIT()
}
