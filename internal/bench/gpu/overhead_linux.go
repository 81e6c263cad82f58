package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"xtop/internal/bench/measure"
)

type kernelRow struct {
	Name, Kind   string
	Count, Timed int64
	Run          time.Duration `json:"run_total_ns"`
}

// kernels returns the recording's kernels, and their sums.
func (c *comparison) kernels(file string, flags ...string) (rows []kernelRow, sum kernelRow, err error) {
	var view struct{ Rows []kernelRow }
	err = c.xtop.Report(&view, file, "launches", flags...)
	rows = slices.DeleteFunc(view.Rows, func(row kernelRow) bool { return row.Kind != "kernel" })
	for _, row := range rows {
		sum.Count, sum.Timed, sum.Run = sum.Count+row.Count, sum.Timed+row.Timed, sum.Run+row.Run
	}
	return rows, sum, err
}

func (c *comparison) offAgainstOff() error {
	fmt.Print("\nControl, before xtop has touched either job\n\n| Workload | Step | Turns | Difference |\n|---|---|---|---|\n")
	for _, w := range workloads {
		if err := warm(w, c.plain, c.traced); err != nil {
			return err
		}
		times, err := takeTurns(w, w.controlTurns, c.plain, c.traced)
		if err != nil {
			return err
		}
		c.control[w.name] = measure.Added(times[1], times[0])
		fmt.Printf("| %s | %.1f ms | %d | %s |\n", w.name, measure.Mean(times[0]).Value/1e6, w.controlTurns, c.control[w.name].Percent())
	}
	return nil
}

// recording runs during while xtop records the traced job.
func (c *comparison) recording(name string, during func() error, flags ...string) (measure.Usage, error) {
	recorder, err := c.xtop.Record(c.path(name), c.traced.PID, flags...)
	if err != nil {
		return measure.Usage{}, err
	}
	if err = recorder.AwaitProbe("cuda"); err == nil {
		err = during()
	}
	usage, stopErr := recorder.Stop()
	return usage, errors.Join(err, stopErr)
}

func (c *comparison) byDefault() error {
	fmt.Print("\nBy default\n\n| Workload | Turns | Added | Launches timed | xtop's CPU | Its memory |\n|---|---|---|---|---|---|\n")
	for _, w := range workloads {
		if err := warm(w, c.plain, c.traced); err != nil {
			return err
		}
		var times [][]float64
		// The job runs half the time, so half the default budget is the same share of its own time.
		usage, err := c.recording(w.name+"-auto", func() (err error) {
			times, err = takeTurns(w, w.turns, c.plain, c.traced)
			return err
		}, "--budget", "1.5")
		if err != nil {
			return err
		}
		_, sum, err := c.kernels(c.path(w.name + "-auto"))
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %d | %s | %.1f%% | %.1f%% | %d MB |\n", w.name, w.turns, measure.Added(times[1], times[0]).Minus(c.control[w.name]).Percent(),
			100*float64(sum.Timed)/float64(sum.Count), 100*usage.Cores(), usage.PeakRSS/1e6)
	}
	return nil
}

func (c *comparison) inFull() error {
	fmt.Print("\nWith --gpu-detail full\n\n| Workload | xtop adds | torch.profiler adds | Kernels | Its kernels | Kernel time against its " +
		"| Bytes a kernel | Memory | By default: kernels over 1% timed in 10 s | Count estimated |\n|---|---|---|---|---|---|---|---|---|---|\n")
	for _, w := range workloads {
		if err := c.oneInFull(w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

func (c *comparison) oneInFull(w workload) error {
	pin := unpin(c.profiled.PID)
	if err := errors.Join(warm(w, c.plain, c.traced, c.profiled), c.profiled.ask(nil, "profile"), pin()); err != nil {
		return err
	}
	var times [][]float64
	usage, err := c.recording(w.name+"-full", func() (err error) {
		times, err = takeTurns(w, w.exact, c.plain, c.traced, c.profiled)
		return err
	}, "--gpu-detail", "full")
	var theirs [2]int64 // count and nanoseconds
	if err := errors.Join(err, c.profiled.ask(&theirs, "kernels")); err != nil {
		return err
	}
	rows, ours, err := c.kernels(c.path(w.name + "-full"))
	early, _, earlyErr := c.kernels(c.path(w.name+"-auto"), "--to", "10s")
	_, estimated, estimateErr := c.kernels(c.path(w.name + "-auto"))
	file, statErr := os.Stat(c.path(w.name + "-full"))
	if err := errors.Join(err, earlyErr, estimateErr, statErr); err != nil {
		return err
	}
	large, seen := 0, 0
	for _, row := range rows {
		if row.Run > ours.Run/100 {
			large++
			if slices.ContainsFunc(early, func(e kernelRow) bool { return e.Name == row.Name && e.Timed > 0 }) {
				seen++
			}
		}
	}
	for i := range times {
		times[i] = times[i][1:] // the first traced step pays for starting up
	}
	made := float64(ours.Count) / float64(w.exact) * float64(w.turns)
	fmt.Printf("| %s | %s | %s | %d | %d | %+.1f%% | %.1f | %d MB | %d of %d | %+.0f%% |\n", w.name,
		measure.Added(times[1], times[0]).Minus(c.control[w.name]).Percent(), measure.Added(times[2], times[0]).Percent(),
		ours.Count, theirs[0], 100*(float64(ours.Run)/float64(theirs[1])-1), float64(file.Size())/float64(ours.Count),
		usage.PeakRSS/1e6, seen, large, 100*(float64(estimated.Count)/made-1))
	return nil
}
