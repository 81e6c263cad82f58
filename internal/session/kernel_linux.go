package session

import (
	"context"
	"slices"
	"time"

	"xtop/internal/target"
	"xtop/probes/blockio"
	"xtop/probes/counters"
	"xtop/probes/faults"
	"xtop/probes/syscalls"
	"xtop/probes/tcp"
)

// afterFirstScreen keeps the work of loading probes that nobody named out of the way of the first flame graph.
const afterFirstScreen = 200 * time.Millisecond

var (
	syscallsCollector = kernelCollector("syscalls", 2, syscalls.Run, syscalls.Check, "system calls, by file, socket and request")
	faultsCollector   = kernelCollector("faults", 1, faults.Run, faults.Check, "page faults, page allocation and reclaim")
	ioCollector       = kernelCollector("io", 0.5, blockio.Run, blockio.Check, "requests to block devices")
	netCollector      = kernelCollector("net", 0.5, tcp.Run, tcp.Check, "TCP retransmits")
)

var countersCollector = collector{
	name: "counters", weight: 0.25, check: counters.Check,
	run: func(ctx context.Context, r run) error {
		return counters.Run(ctx, counters.Config{Job: r.job, Sink: r.sink, Budget: r.budget})
	},
}

func kernelCollector(
	name string, weight float64, collect func(context.Context, syscalls.Config) error, check func(*target.Process) error, detail string,
) collector {
	return collector{
		name: name, weight: weight, holdsCommand: true,
		check: func(p *target.Process) (string, error) { return detail, check(p) },
		run: func(ctx context.Context, r run) error {
			config := syscalls.Config{
				Job: r.job, Stacks: r.stacks, Sink: r.sink, Budget: r.budget,
				Held: r.command != nil && !r.released.Load(), Started: r.started,
				MayHook: slices.Contains(r.options.Probes, name) && !r.options.NoInject,
			}
			if r.options.Budget >= 1 {
				config.Budget = 0
			}
			if !config.Held && len(r.options.Probes) == 0 && config.Budget > 0 {
				r.started()
				select {
				case <-time.After(afterFirstScreen):
				case <-ctx.Done():
					return nil
				}
			}
			return collect(ctx, config)
		},
	}
}
