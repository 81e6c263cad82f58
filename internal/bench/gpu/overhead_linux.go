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
	fmt.Print("\nControl, before any profiler has touched a job\n\n| Workload | Step | Turns | xtop's job | torch.profiler's job |\n|---|---|---|---|---|\n")
	for _, w := range workloads {
		if err := warm(w, c.plain, c.traced, c.profiled); err != nil {
			return err
		}
		times, err := takeTurns(w, w.controlTurns, c.plain, c.traced, c.profiled)
		if err != nil {
			return err
		}
		c.control[w.name], c.theirControl[w.name] = measure.Added(times[1], times[0]), measure.Added(times[2], times[0])
		fmt.Printf("| %s | %.1f ms | %d | %s | %s |\n", w.name, measure.Mean(times[0]).Value/1e6, w.controlTurns,
			c.control[w.name].Percent(), c.theirControl[w.name].Percent())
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

// countsOnly comes first, while CUPTI has left nothing in the job.
func (c *comparison) countsOnly() error {
	return c.sampled("counts", slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !w.launchBound }))
}

func (c *comparison) byDefault() error { return c.sampled("auto", workloads) }

func (c *comparison) sampled(detail string, chosen []workload) error {
	fmt.Printf("\nWith --gpu-detail %s\n\n| Workload | Turns | Added | Launches timed | xtop's memory |\n|---|---|---|---|---|\n", detail)
	for _, w := range chosen {
		if err := warm(w, c.plain, c.traced); err != nil {
			return err
		}
		var times [][]float64
		// The job runs half the time, so half the default budget is the same share of its own time.
		usage, err := c.recording(w.name+"-"+detail, func() (err error) {
			times, err = takeTurns(w, w.turns, c.plain, c.traced)
			return err
		}, "--budget", "1.5", "--gpu-detail", detail)
		if err != nil {
			return err
		}
		_, sum, err := c.kernels(c.path(w.name + "-" + detail))
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %d | %s | %.1f%% | %d MB |\n", w.name, w.turns, measure.Added(times[1], times[0]).Minus(c.control[w.name]).Percent(),
			100*float64(sum.Timed)/float64(sum.Count), usage.PeakRSS/1e6)
	}
	return nil
}

func (c *comparison) inFull() error {
	fmt.Print("\nWith --gpu-detail full\n\n| Workload | xtop adds | torch.profiler adds | Kernels | Its kernels | Kernel time against its " +
		"| Bytes a kernel | Memory | By default: kernels over 1% timed in 10 s | Its count, less the true one | Its kernel time against full |\n|---|---|---|---|---|---|---|---|---|---|---|\n")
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
	made, ran := ours.Count/int64(w.exact)*int64(w.turns), float64(ours.Run)/float64(w.exact)*float64(w.turns)
	fmt.Printf("| %s | %s | %s | %d | %d | %+.1f%% | %.1f | %d MB | %d of %d | %+d of %d | %+.0f%% |\n", w.name,
		measure.Added(times[1], times[0]).Minus(c.control[w.name]).Percent(), measure.Added(times[2], times[0]).Minus(c.theirControl[w.name]).Percent(),
		ours.Count, theirs[0], 100*(float64(ours.Run)/float64(theirs[1])-1), float64(file.Size())/float64(ours.Count),
		usage.PeakRSS/1e6, seen, large, estimated.Count-made, made, 100*(float64(estimated.Run)/ran-1))
	return nil
}

// besideTheirs counts launches in the job whose own profiler holds CUPTI, while that profiler counts them too.
func (c *comparison) besideTheirs() error {
	fmt.Print("\nIn a job that runs torch.profiler\n\n| Workload | Kernels by xtop | Unnamed | By torch.profiler |\n|---|---|---|---|\n")
	for _, w := range workloads[:3] {
		if err := errors.Join(warm(w, c.profiled), c.profiled.ask(nil, "profile")); err != nil {
			return err
		}
		file := c.path(w.name + "-beside")
		recorder, err := c.xtop.Record(file, c.profiled.PID)
		if err != nil {
			return err
		}
		err = errors.Join(recorder.AwaitProbe("cuda"), c.profiled.ask(nil, "step %s 3", w.name))
		_, stopErr := recorder.Stop()
		var theirs [2]int64
		rows, ours, readErr := c.kernels(file)
		if err := errors.Join(err, stopErr, readErr, c.profiled.ask(&theirs, "kernels")); err != nil {
			return err
		}
		var unnamed int64
		if i := slices.IndexFunc(rows, func(row kernelRow) bool { return row.Name == "[unnamed kernel]" }); i >= 0 {
			unnamed = rows[i].Count
		}
		fmt.Printf("| %s | %d | %d | %d |\n", w.name, ours.Count, unnamed, theirs[0])
	}
	return nil
}
