//go:build unix

package session

import (
	"context"
	"slices"

	"xtop/internal/target"
	"xtop/probes/sched"
)

const (
	probeOffCPU = "offcpu"
	probeSched  = "sched"
)

// One set of programs serves both probes. When both are wanted, the first runs it with the budget of both.
var (
	offCPUCollector = collector{
		name: probeOffCPU, weight: 2, holdsCommand: true,
		run:   func(ctx context.Context, r run) error { return runScheduler(ctx, r, true, r.options.names(probeSched)) },
		check: checkScheduler("stacks of waits, with reasons and wakers", "thread states and sampled stacks of waits, without wakers"),
	}
	schedCollector = collector{
		name: probeSched, weight: 2, holdsCommand: true,
		run: func(ctx context.Context, r run) error {
			if r.options.names(probeOffCPU) {
				return nil
			}
			return runScheduler(ctx, r, false, true)
		},
		check: checkScheduler("run-queue latency", "run-queue totals, without percentiles"),
	}
)

func runScheduler(ctx context.Context, r run, waits, latencies bool) error {
	config := sched.Config{
		Job: r.job, Stacks: r.stacks, Sink: r.sink, Waits: waits, Latencies: latencies, Hz: r.options.Hz,
		Budget: r.budget, Started: r.started,
	}
	if waits && latencies {
		config.Budget *= 2
	}
	if r.options.Budget >= 1 {
		config.Budget = 0
	}
	if r.command != nil {
		config.Held = func() bool { return !r.released.Load() }
	}
	err := sched.Run(ctx, config)
	if waits && latencies {
		r.reportFailure(probeSched, err)
	}
	return err
}

// names reports whether the options ask for a default probe that needs no injection.
func (o Options) names(probe string) bool {
	return len(o.Probes) == 0 || slices.Contains(o.Probes, probe)
}

func checkScheduler(whole, partial string) func(*target.Process) (string, error) {
	return func(p *target.Process) (string, error) {
		refusal, err := sched.Check(p)
		if refusal != nil {
			return partial, Shortfall{refusal}
		}
		return whole, err
	}
}
