package findings

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// launchQueue finds a thread that waits for a little work of its own behind much of another thread's. A deep queue of
// one's own work is how a healthy job keeps its GPU busy.
func launchQueue(s *scene, p *process) (worst verdict) {
	for _, t := range p.Threads {
		waited := p.waited(t.TID)
		if waited.Count == 0 {
			continue
		}
		var own, behind time.Duration
		var ahead *query.WorkTotals
		for _, w := range p.Work {
			if w.TID != t.TID {
				continue
			}
			run, _ := s.run(w)
			own += run
			if rival := p.heaviestOfOthers(w); rival != nil {
				behind, ahead = behind+w.Behind, rival
			}
		}
		if cost := min(waited.API-own, behind); cost > worst.cost && 5*own < waited.API {
			worst = verdict{
				cost: cost, tid: t.TID,
				evidence: fmt.Sprintf("%s waited %s for %s of its own work, which queued in stream %d behind that of thread %d.",
					p.who(t.TID), took(waited.API), took(own), ahead.Stream, ahead.TID),
				advice: "Give the urgent work a stream of its own with a higher priority, or queue the bulk in smaller pieces.",
			}
		}
	}
	return worst
}

// heaviestOfOthers returns the longest work of another thread in w's stream. A backward pass is its caller's own work.
func (p *process) heaviestOfOthers(w *query.WorkTotals) (heaviest *query.WorkTotals) {
	for _, other := range p.Work {
		if other.TID == w.TID || other.Stream != w.Stream || other.GPU != w.GPU || w.Kind == recorder.LaunchSync || heaviest != nil && other.Run <= heaviest.Run {
			continue
		}
		if !slices.ContainsFunc(p.Threads, func(t *query.ThreadTotals) bool {
			return t.TID == other.TID && strings.HasPrefix(t.Name, "pt_autograd")
		}) {
			heaviest = other
		}
	}
	return heaviest
}
