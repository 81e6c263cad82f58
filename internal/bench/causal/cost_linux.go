package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/bench/measure"
	"xtop/internal/target"
)

// costs measures the CPU time that a unit of work takes during baselines, against a twin on the same core.
func costs(xtop measure.Xtop, work string) (err error) {
	for _, s := range subjects {
		if slices.Contains([]string{"pipeline", "lock", "redis"}, s.name) {
			err = errors.Join(err, s.cost(xtop, work))
		}
	}
	return err
}

func (s subject) cost(xtop measure.Xtop, work string) error {
	s.script = "taskset -cp 0 $$; " + s.script
	if s.group == servers {
		s.regions, s.automatic = []string{"wait:lock"}, false // it has no planted delay here
	}
	var twins [2]*running
	for i := range twins {
		folder, err := os.MkdirTemp(work, "twin")
		if err == nil {
			twins[i], err = s.start(folder, "NO_DELAY=1")
		}
		if err != nil {
			return err
		}
		defer twins[i].stop()
	}
	control := compareTwins(twins)
	file := filepath.Join(work, "cost.xtop")
	cmd := xtop.Command(append(s.arguments(file, twins[0].Process.Pid), "--speedup", "0")...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	time.Sleep(1500 * time.Millisecond)
	during := compareTwins(twins)
	var made view
	if err := errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait(), xtop.Report(&made, file, "causal")); err != nil {
		return err
	}
	fmt.Printf("%-10s during baselines %s, without xtop %s: %s\n", s.name, during.Percent(), control.Percent(), during.Minus(control).Percent())
	return nil
}

// compareTwins returns by what share the first's CPU time for a unit exceeds the second's.
func compareTwins(twins [2]*running) measure.Estimate {
	const windows, window = 200, 25 * time.Millisecond
	var files [2][]string
	for i, twin := range twins {
		if job, err := target.NewJob(twin.Process.Pid); err == nil {
			for _, p := range job.Processes() {
				threads, _ := filepath.Glob(p.Path("task/*/schedstat"))
				files[i] = append(files[i], threads...)
			}
		}
	}
	// Reading on their core has the kernel bring their times up to date.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var first, before unix.CPUSet
	first.Set(0)
	_ = errors.Join(unix.SchedGetaffinity(0, &before), unix.SchedSetaffinity(0, &first)) // the figures are only noisier without
	defer unix.SchedSetaffinity(0, &before)                                              //nolint:errcheck // the same

	var times, units [2][]float64
	for range windows + 1 {
		for i, twin := range twins {
			times[i], units[i] = append(times[i], cpuTime(files[i])), append(units[i], float64(twin.dial.units.Load()))
		}
		time.Sleep(window)
	}
	// A unit that straddles two windows would widen the interval for nothing, so they are taken ten at a time.
	const block = 10
	var shares []float64
	for at := 0; at < windows; at += block {
		cost := func(i int) float64 { return (times[i][at+block] - times[i][at]) / (units[i][at+block] - units[i][at]) }
		shares = append(shares, cost(0)/cost(1)-1)
	}
	return measure.Mean(shares)
}

func cpuTime(files []string) (sum float64) {
	for _, file := range files {
		var ran float64
		text, _ := os.ReadFile(file)
		_, _ = fmt.Sscan(string(text), &ran) // a thread that has ended has none
		sum += ran
	}
	return sum
}
