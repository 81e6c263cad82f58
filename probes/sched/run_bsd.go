//go:build darwin || freebsd

package sched

import (
	"context"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

var errNoTracing = fault.New("Attach to HOST:PID on Linux", "xtop can follow only Linux's scheduler")

// Run records waits until ctx ends, and emits the status of the offcpu probe.
func Run(ctx context.Context, config Config) error {
	config.Latencies, config.stops = false, true
	p := newProbe(config)
	defer p.collector.Finish()
	if target.StopsInterrupt() {
		p.look.refusal = errInterrupts
	}
	p.runWithoutKernel(ctx)
	return nil
}

// Check says that the probe works only in part, or why the stacks of p's waits cannot be had. p may be nil.
func Check(p *target.Process) (shortfall, err error) {
	if err = target.CheckStops(); err == nil && p != nil {
		err = p.CanStop()
	}
	if err == nil && target.StopsInterrupt() {
		err = errInterrupts
	}
	if err != nil {
		return nil, err
	}
	return errNoTracing, nil
}

func (p *probe) report() {
	status := recorder.ProbeStatus{Name: offCPUProbe, State: recorder.ProbeOK, Detail: "stopping threads"}
	if p.look.refusal != nil {
		status.State = recorder.ProbeDegraded
		status.Cause, status.Remedy = fault.Split(p.look.refusal)
		status.Cause = "waits have no stacks: " + status.Cause
	}
	p.emitStatus(status)
}

func (o *onlooker) counters(t threadFiles) (counters, error) {
	p := o.job.Member(t.pid)
	if p == nil {
		return counters{}, target.ErrGone
	}
	stat, err := p.Stat(t.tid)
	return counters{ran: stat.CPU, arrivals: stat.Switches}, err
}

// countSleeps returns the number of a thread's voluntary switches, or -1.
func countSleeps(p *target.Process, tid int) int {
	if stat, err := p.Stat(tid); err == nil && stat.Switches > 0 {
		return int(stat.Sleeps)
	}
	return -1
}

// There is no /proc to read and no eBPF to trace with.
type (
	procView struct{}
	tracing  struct{}
)

func (*onlooker) placeOf(*target.Process, threadFiles, byte, counters) *place { return nil }
func (*probe) planWindows()                                                   {}
func (*probe) stepWindows(_, next recorder.Time) recorder.Time                { return next }
func (*probe) addLatencies(map[int]*recorder.Calls)                           {}
