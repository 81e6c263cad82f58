package session

import (
	"context"

	"xtop/probes/heat"
	"xtop/recorder"
)

var heatCollector = collector{
	name: recorder.HeatProbe, optIn: true, weight: 8, check: heat.Check,
	run: func(ctx context.Context, r run) error {
		return heat.Run(ctx, heat.Config{Job: r.job, Sink: r.sink, Budget: r.budget, Source: r.options.HeatSource, Blocks: r.blocks.Each})
	},
}
