package findings

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

func cpuContention(s *scene, p *process) verdict {
	runnable := recorder.WaitRunnable.Cause()
	t, d := p.most(runnable)
	// xtop's own start on a busy machine is nothing to mend in the job.
	holders, seen := maps.Clone(t.Blame[runnable]), time.Duration(0)
	for _, held := range holders {
		seen += held
	}
	if own := holders["xtop"]; own > 0 {
		d = share(d, float64(seen-own)/float64(seen))
		delete(holders, "xtop")
	}
	v := verdict{
		cost: p.claim(d), tid: t.TID, evidence: fmt.Sprintf("%s waited %s for a core", p.who(t.TID), took(d)),
		advice: "Give the job cores of its own (taskset, cpuset), or stop what competes with it.",
	}
	holder := chiefly(holders)
	if holder == "" {
		v.evidence += "."
		return v
	}
	v.evidence += ", mostly held by " + holder + "."
	if v.cost > 0 && slices.ContainsFunc(s.overview.Threads, func(t query.Thread) bool { return t.Host == p.Host && t.Name == holder }) {
		v.advice = "Run fewer threads or workers (OMP_NUM_THREADS, num_workers), or give the job cores of its own (taskset, cpuset)."
	}
	return v
}
