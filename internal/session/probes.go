//go:build unix

package session

import (
	"context"
	"slices"

	"xtop/gpu/meters"
	"xtop/internal/target"
	"xtop/probes/cpu"
	"xtop/probes/pauses"
	"xtop/recorder"
)

// The probes that other code refers to, as --probes names them.
const (
	ProbeCPU    = "cpu"
	ProbePython = "python"
	ProbeGPU    = "gpu"
	ProbeCUDA   = "cuda"
)

// A collector is all that --probes, the budget, the statuses and doctor need to know of a probe.
type collector struct {
	name     string
	optIn    bool   // runs only when it is asked for
	unlisted bool   // --probes does not know it, and it has no status while it is off
	injects  bool   // ruled out by --no-inject
	absent   string // why this system lacks it; empty if it does not
	// askedFor, if set, says whether the options ask for it without naming it.
	askedFor func(Options) bool
	// weight is its claim on the budget, against the other collectors' weights.
	weight float64
	// holdsCommand keeps a started command from beginning until run has called started, or has returned.
	holdsCommand bool
	// run collects until ctx ends, and emits the probe's statuses. Its error becomes the last status.
	run func(ctx context.Context, r run) error
	// check, if set, tries the probe for doctor: on the machine, and on p unless that is nil. It changes nothing in p.
	check func(p *target.Process) (detail string, err error)
}

// A run is what a collector is given.
type run struct {
	*Session
	budget  float64 // its share, where 0.01 is 1% of the target's time
	started func()
}

// Probes lists the name of every probe, in the order in which they are shown.
var Probes = func() (names []string) {
	for _, c := range collectors {
		if !c.unlisted {
			names = append(names, c.name)
		}
	}
	return names
}()

func collectorNamed(name string) collector {
	if i := slices.IndexFunc(collectors, func(c collector) bool { return c.name == name }); i >= 0 {
		return collectors[i]
	}
	return collector{name: name, optIn: true}
}

// Injects reports whether a probe works from inside the target.
func Injects(probe string) bool { return collectorNamed(probe).injects }

// A Verdict is the outcome of trying a probe.
type Verdict struct {
	Probe, Detail string
	Err           error
}

// A Shortfall is the error of a check whose probe works in part.
type Shortfall struct{ error }

func (s Shortfall) Unwrap() error { return s.error }

// Check tries the probes that have a single check, on this machine and on p unless that is nil.
func Check(p *target.Process) []Verdict {
	var verdicts []Verdict
	for _, c := range collectors {
		if c.check != nil {
			detail, err := c.check(p)
			verdicts = append(verdicts, Verdict{Probe: c.name, Detail: detail, Err: err})
		}
	}
	return verdicts
}

var cpuCollector = collector{
	name: ProbeCPU, holdsCommand: true,
	askedFor: func(o Options) bool {
		return slices.Contains(o.Probes, ProbePython) && !slices.Contains(o.Probes, ProbeCUDA)
	},
	run: func(ctx context.Context, r run) error {
		return cpu.Run(ctx, cpu.Config{
			Job: r.job, Stacks: r.stacks, Sink: r.sink,
			Hz: r.options.Hz, Source: cpu.Source(r.options.CPUSource), Budget: r.budget,
			NoPython: r.stacks.NoPython, Started: r.started,
		})
	},
}

// Python's frames are parts of other probes' stacks, and the cpu probe reports on them.
var pythonCollector = collector{
	name:     ProbePython,
	askedFor: func(o Options) bool { return slices.Contains(o.Probes, recorder.MemoryProbe) },
	run: func(ctx context.Context, r run) error {
		return pauses.Run(ctx, pauses.Config{Job: r.job, Stacks: r.stacks, Sink: r.sink, Hz: r.options.Hz})
	},
}

var gpuCollector = collector{
	name: ProbeGPU,
	run: func(ctx context.Context, r run) error {
		return meters.Run(ctx, meters.Config{Job: r.job, Sink: r.sink})
	},
}
