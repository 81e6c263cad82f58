package session

import (
	"context"

	"xtop/probes/memory"
	"xtop/recorder"
)

var memoryCollector = collector{
	name: recorder.MemoryProbe, optIn: true, injects: true, weight: 8, holdsCommand: true, check: memory.Check,
	run: func(ctx context.Context, r run) error {
		config := memory.Config{Job: r.job, Stacks: r.stacks, Sink: r.sink, Budget: r.budget, Program: r.program, Started: r.started, Blocks: &r.blocks}
		if r.options.Budget >= 1 {
			config.Budget = 0
		}
		return memory.Run(ctx, config)
	},
}
