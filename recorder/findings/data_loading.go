package findings

import (
	"fmt"

	"xtop/recorder"
)

// dataLoading looks only at the thread that uses the batches. A loader's own workers spend all their time on them.
func dataLoading(s *scene, p *process) (worst verdict) {
	leads := s.overview.Launches == 0 && (p.Rank != recorder.NoRank || p.PID == s.overview.PID)
	for _, t := range p.Threads {
		if d := t.Causes[recorder.CauseDataLoading]; d > worst.cost && (p.drives && p.feeds(t) || leads && t.TID == p.PID) {
			worst = verdict{
				cost: d, tid: t.TID, evidence: fmt.Sprintf("%s spent %s getting its next batches.", p.who(t.TID), took(d)),
				advice: "Raise the loader's num_workers, or make a sample cheaper to read; the workers' CPU samples show what it costs.",
			}
		}
	}
	worst.cost = p.claim(worst.cost)
	return worst
}
