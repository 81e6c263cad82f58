package findings

import (
	"fmt"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
)

// A framework's dispatch takes up to about this long a launch, or this many times the driver's call on a slow host.
const dispatchTime, dispatchFactor = 30 * time.Microsecond, 6

// launchBound charges the idle time that dispatching so many kernels explains.
func launchBound(_ *scene, p *process) verdict {
	var inCalls, busiest time.Duration
	var tid int
	for _, w := range p.Work {
		if w.Kind == recorder.LaunchKernel {
			if inCalls += min(w.API, time.Duration(w.Count)*dispatchTime); w.API > busiest {
				busiest, tid = w.API, w.TID
			}
		}
	}
	if !p.drives || p.launches == 0 {
		return verdict{}
	}
	n := time.Duration(p.launches)
	return verdict{
		cost: p.claim(max(n*dispatchTime, dispatchFactor*inCalls) - p.busy), tid: tid,
		evidence: fmt.Sprintf("%s made %s, one every %s, and each kept the GPU busy for only %s.", p.who(tid), format.Plural(p.launches, "launch"), took(p.life/n), took(p.busy/n)),
		advice:   "Capture the step in a CUDA graph, fuse its kernels (torch.compile), or use larger batches.",
	}
}
