package session

import (
	"context"

	"xtop/gpu/nccl"
	"xtop/recorder"
)

var ncclCollector = collector{
	name: recorder.CollectiveProbe, optIn: true, injects: true,
	run: func(ctx context.Context, r run) error {
		c := nccl.New(r.job, r.sink)
		r.sink.listener.Store(new(recorder.Sink(c)))
		defer r.sink.listener.Store(nil)
		return c.Run(ctx)
	},
}
