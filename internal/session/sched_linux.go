package session

import (
	"context"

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
		check: checkScheduler("stacks of waits, with reasons and wakers", "thread states and sampled stacks of waits, without wakers"),
	}
	schedCollector = collector{
		name: probeSched, weight: 2, holdsCommand: true,
		check: checkScheduler("run-queue latency", "run-queue totals, without percentiles"),
	}
)

func runScheduler(ctx context.Context, r run) error {
	return nil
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
