package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder/query"
)

// ownCost prints what xtop takes for itself on a busy Redis, with three sets of probes at the same time.
func (c *comparison) ownCost() (err error) {
	const start, steady = 5 * time.Second, 55 * time.Second
	s, err := c.redis()
	if err != nil {
		return err
	}
	defer s.stop()
	sets := [][]string{{"--probes=cpu"}, {"--probes=cpu,offcpu,sched"}, {}}
	var recorders []*measure.Recorder
	for i, flags := range sets {
		r, err := c.xtop.Record(filepath.Join(c.dir, fmt.Sprint(i, ".xtop")), s.pid, flags...)
		if err != nil {
			return err // the others end with Redis
		}
		recorders = append(recorders, r)
	}
	time.Sleep(start)
	used := make([]time.Duration, len(sets))
	for i, r := range recorders {
		used[i] = cpuTime(r.Process.Pid)
	}
	time.Sleep(steady)
	for i, r := range recorders {
		used[i] = cpuTime(r.Process.Pid) - used[i]
	}
	fmt.Print("| Flags | CPU | Memory | File | Samples | Bytes a sample |\n|---|---|---|---|---|---|\n")
	for i, r := range recorders {
		usage, stopErr := r.Stop()
		recorded, openErr := query.Open(r.File)
		if err := errors.Join(stopErr, openErr); err != nil {
			return err
		}
		o := recorded.Overview()
		fmt.Printf("| %v | %.2f%% | %d MB | %d kB | %d | %.1f |\n",
			sets[i], 100*used[i].Seconds()/steady.Seconds(), usage.PeakRSS/1e6, o.Size/1e3, o.Samples, float64(o.Size)/float64(o.Samples))
		err = errors.Join(err, recorded.Close())
	}
	return err
}
