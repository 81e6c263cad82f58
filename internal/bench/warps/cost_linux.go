package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder"
)

const longLaunch = 50 * time.Microsecond

// A place is the nth launch of a kernel in a step. It has the same arguments in every step.
type place struct {
	kernel string
	nth    int
}

func timelines(job *measure.Program, workload string, length time.Duration) error {
	if _, err := job.Ask("step " + workload + " 2"); err != nil {
		return err
	}
	t, err := startTrace(job.PID)
	if err != nil {
		return err
	}
	var starts []recorder.Time
	for began := time.Now(); err == nil && time.Since(began) < length; {
		starts = append(starts, recorder.Now())
		_, err = job.Ask("step " + workload)
	}
	if err := errors.Join(err, t.stop()); err != nil {
		return err
	}
	t.printCoverage(workload)
	t.printCosts(workload, starts)
	return nil
}

// printCosts compares each probed launch with CUPTI's time of it, and with the unprobed launches of its place.
func (t *trace) printCosts(workload string, starts []recorder.Time) {
	slices.SortFunc(t.launches, func(a, b launch) int { return cmp.Compare(a.entry, b.entry) })
	spans := map[int]time.Duration{} // by launch
	for _, found := range t.timelines {
		after, _ := slices.BinarySearchFunc(t.launches, found.at+1, func(l launch, at recorder.Time) int { return cmp.Compare(l.entry, at) })
		if i := after - 1; i >= 0 && t.launches[i].kernel == found.kernel && t.launches[i].exit >= found.at {
			spans[i] = found.span
		}
	}
	places, plain := make([]place, len(t.launches)), map[place][]float64{}
	var step int
	var counts map[string]int
	for i, l := range t.launches {
		if now, _ := slices.BinarySearch(starts, l.entry); now != step || counts == nil {
			step, counts = now, map[string]int{}
		}
		counts[l.kernel]++
		places[i] = place{l.kernel, counts[l.kernel]}
		if _, probed := spans[i]; !probed {
			plain[places[i]] = append(plain[places[i]], float64(l.run))
		}
	}

	var gaps []float64
	agreeing, added := 0, map[string][]float64{}
	for i, span := range spans {
		l := t.launches[i]
		gap := (l.run - span).Abs()
		if gaps = append(gaps, float64(gap)); gap <= max(3*time.Microsecond, l.run/20) {
			agreeing++
		} else if *verbose {
			fmt.Printf("  span %v, CUPTI %v: %s\n", span, l.run, short(l.kernel))
		}
		if usual := plain[places[i]]; len(usual) >= 5 && measure.Median(usual) >= float64(longLaunch) {
			added[l.kernel] = append(added[l.kernel], float64(l.run)/measure.Median(usual)-1)
		}
	}
	if len(gaps) > 0 {
		fmt.Printf("%s: %d of %d spans are within 5%% or 3 µs of CUPTI's time; they differ by a median %v\n",
			workload, agreeing, len(spans), time.Duration(measure.Median(gaps)))
	}
	var medians []float64
	for _, kernel := range slices.Sorted(maps.Keys(added)) {
		medians = append(medians, measure.Median(added[kernel]))
		if *verbose {
			fmt.Printf("  %+5.1f%% of %3d: %s\n", 100*medians[len(medians)-1], len(added[kernel]), short(kernel))
		}
	}
	if len(medians) > 0 {
		fmt.Printf("%s: across %d kernels, a probed launch of %v or more takes a median %+.1f%%, at worst %+.1f%%\n",
			workload, len(medians), longLaunch, 100*measure.Median(medians), 100*slices.Max(medians))
	}
}
