package session

import (
	"context"

	"xtop/probes/watch"
	"xtop/recorder"
)

var watchCollector = collector{
	name: recorder.WatchProbe, unlisted: true, optIn: true, weight: 8, holdsCommand: true, check: watch.Check,
	askedFor: func(o Options) bool { return len(o.Watches) > 0 },
	run: func(ctx context.Context, r run) error {
		config := watch.Config{
			Job: r.job, Stacks: r.stacks, Sink: r.sink, Specs: r.options.Watches, Budget: r.budget, Program: r.program, Started: r.started,
		}
		if r.options.Budget >= 1 {
			config.Budget = 0
		}
		return watch.Trap(ctx, config)
	},
}

// A watched variable is polled too, for its lane.
var pollCollector = collector{
	name: recorder.PollProbe, unlisted: true, optIn: true, holdsCommand: true,
	askedFor: func(o Options) bool { return len(o.Polls)+len(o.Watches) > 0 },
	run: func(ctx context.Context, r run) error {
		return watch.Poll(ctx, watch.Config{
			Job: r.job, Sink: r.sink, Specs: r.options.Polls, Shown: r.options.Watches, Hz: r.options.PollHz, Program: r.program, Started: r.started,
		})
	},
}
