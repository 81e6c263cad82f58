package findings

import (
	"fmt"

	"xtop/recorder"
)

func cpuThrottled(_ *scene, p *process) verdict {
	t, d := p.most(recorder.WaitThrottled.Cause())
	return verdict{
		cost: p.claim(d), tid: t.TID,
		evidence: fmt.Sprintf("%s was held back for %s by its cgroup's CPU quota.", p.who(t.TID), took(d)),
		advice:   "Raise the quota (cpu.max, or the container's CPU limit), or run fewer threads than it has cores.",
	}
}
