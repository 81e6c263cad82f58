package bpf

import (
	"fmt"

	"xtop/probes/internal/capture"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// Open starts sampling the job.
func Open(c *collect.Collector) (collect.Source, error) {
	loaded, err := load(c.Period, c.Job.Root)
	if err != nil {
		return nil, err
	}
	stream, err := capture.NewStream(c, loaded, capture.Handler{
		Capture: func(taken *capture.Capture) { c.Sample(taken.Process, c.Period, &taken.Input) },
	})
	if err != nil {
		return nil, err
	}
	c.Status(recorder.ProbeOK, fmt.Sprintf("%d Hz, eBPF", c.Hz), "", "")
	return stream, nil
}
