package sched

import (
	"fmt"
	"math"

	"xtop/internal/fault"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// report emits the statuses that have changed.
func (p *probe) report() {
	waits := recorder.ProbeStatus{Name: offCPUProbe, State: recorder.ProbeOK, Detail: "eBPF"}
	queues := recorder.ProbeStatus{Name: schedProbe, State: recorder.ProbeOK, Detail: "eBPF"}
	switch {
	case p.kernel == nil:
		cause, remedy := fault.Split(p.refusal)
		missing := "waits are sampled, without wakers, kernel stacks, or stacks for time without a core"
		if p.look.refusal != nil {
			missing = "the threads' stacks may not be read, so waits have only their kernel function"
		}
		waits.State, waits.Detail, waits.Cause, waits.Remedy = recorder.ProbeDegraded, "/proc", missing+": "+cause, remedy
		queues.State, queues.Detail, queues.Cause, queues.Remedy = recorder.ProbeDegraded, "/proc", "counts and totals, but no percentiles: "+cause, remedy
	case p.windows != nil:
		// A power of two changes seldom.
		waits.Detail = fmt.Sprintf("windows, 1/%.0f of the time", math.Exp2(math.Round(-math.Log2(min(p.pacer.duty, maxDuty)))))
		waits.State, waits.Remedy = recorder.ProbeDegraded, "Raise --budget to follow every switch"
		waits.Cause = "threads switch too often for the budget, so stacks and percentiles come from windows, and totals from the kernel's counters"
		queues, queues.Name = waits, schedProbe
	case p.look.refusal != nil:
		waits.State, waits.Remedy = recorder.ProbeDegraded, collect.TrySudo(p.config.Job.Root)
		waits.Cause = "threads that were asleep already have only their kernel function, since their memory may not be read"
	case p.pacer.spacing > p.pacer.finest:
		waits.Detail = "eBPF, fewer stacks"
	}
	if p.config.Waits {
		p.emitStatus(waits)
	}
	if p.config.Latencies {
		p.emitStatus(queues)
	}
}
