package counters

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// Counters are saved and restored at each context switch, which in a virtual machine traps several times. So they are
// open for a part of each second only, on the busiest threads; the metrics are ratios, and need no scaling.
const (
	interval       = time.Second
	switchCost     = 10 * time.Microsecond
	shortestWindow = 2 * time.Millisecond
	longestWindow  = interval / 4
	leastCycles    = 100_000 // fewer say nothing
)

// Config says whose counters to read.
type Config struct {
	Job  *target.Job
	Sink recorder.Sink
	// Budget is the share of the job's CPU time that counting may take: 0.01 is 1%, and 0 sets no limit.
	Budget float64
}

// Run emits readings until ctx ends. On a machine without counters the probe is off, which is no fault.
func Run(ctx context.Context, config Config) error { return run(ctx, config, hardware) }

// Check reports whether there are counters that xtop may use, on p unless that is nil.
func Check(p *target.Process) (detail string, err error) {
	s, err := choose(hardware, p)
	if detail = "instructions, cycles and cache misses"; s.userOnly {
		detail += ", outside the kernel"
	}
	return detail, err
}

var errNoCounters = fault.New("In a virtual machine, have the host expose its PMU", "this machine has no hardware counters")

func choose(events [members]event, p *target.Process) (s source, err error) {
	tid := 0 // xtop's own
	if p != nil {
		if tids, _ := p.Threads(); len(tids) > 0 {
			tid = tids[len(tids)-1]
		}
	}
	for _, userOnly := range []bool{false, true} {
		s = source{events, userOnly}
		var g group
		if g, err = s.open(tid); err == nil || errors.Is(err, unix.ESRCH) {
			g.close()
			return s, nil
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return s, fault.New(collect.TrySudo(p), "the kernel refused perf events (perf_event_paranoid is %s)", collect.Setting("perf_event_paranoid"))
	}
	return s, errNoCounters
}

func run(ctx context.Context, config Config, events [members]event) error {
	status := recorder.ProbeStatus{Time: recorder.Now(), Name: "counters", State: recorder.ProbeOK}
	s, err := choose(events, config.Job.Root)
	if err != nil {
		status.State = recorder.ProbeOff
		status.Cause, status.Remedy = fault.Split(err)
		config.Sink.Emit(&status)
		return nil
	}
	if s.userOnly {
		status.Detail = "outside the kernel"
	}
	config.Sink.Emit(&status)

	var threads census
	for ticks := time.Tick(interval); ; {
		busy := threads.busiest(config.Job)
		if sums, counted := s.count(ctx, busy, window(busy, config.Budget)); sums[cycles] >= leastCycles && sums[instructions] > 0 {
			emit := func(metric recorder.Metric, value float64) {
				config.Sink.Emit(&recorder.Reading{Time: recorder.Now(), Metric: metric, Value: int64(1000*value + 0.5)})
			}
			if emit(recorder.JobIPC, sums[instructions]/sums[cycles]); counted > misses {
				emit(recorder.JobCacheMisses, 1000*sums[misses]/sums[instructions])
			}
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
	}
}

func window(threads []activity, budget float64) time.Duration {
	ran, cost := time.Duration(0), switchCost
	for _, t := range threads {
		ran, cost = ran+t.ran, cost+time.Duration(t.switches)*switchCost
	}
	if budget == 0 {
		return longestWindow
	}
	return min(max(time.Duration(budget*float64(ran)/float64(cost)*float64(interval)), shortestWindow), longestWindow)
}

// count returns the sums over the threads, and how many of the members all of them had.
func (s source) count(ctx context.Context, threads []activity, window time.Duration) (sums [members]float64, counted int) {
	var groups []group
	for _, t := range threads {
		if g, err := s.open(t.tid); err == nil { // or it has ended
			groups = append(groups, g)
		}
	}
	select {
	case <-time.After(window):
	case <-ctx.Done():
	}
	counted = members
	for _, g := range groups {
		if counts, err := g.read(); err == nil {
			counted = min(counted, len(counts))
			for i, n := range counts {
				sums[i] += float64(n)
			}
		}
		g.close()
	}
	return sums, counted
}
