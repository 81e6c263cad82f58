//go:build unix

package causal

import (
	"fmt"
	"slices"
	"time"

	"xtop/recorder"
)

// muchUnsampled is the share of the job's CPU time that may go unsampled without doubt on sampled regions.
const muchUnsampled = 0.1

// unsampledShare returns how much of the job's latest CPU time went to threads that have neither ticks nor stops, or have ended.
func (m *members) unsampledShare() float64 {
	var all, sampled time.Duration
	for _, p := range m.processes {
		all += p.justRan
	}
	for _, t := range slices.Concat(m.tickable, m.stoppable) {
		sampled += t.justRan
	}
	// A process's time is counted in coarse steps, which are much of a job that mostly waits.
	return float64(max(0, all-sampled)) / float64(max(all, lookEvery/2))
}

// coverage is what the experiments on sampled regions could not see.
type coverage struct{ experiments, unsampled float64 }

// admit reports whether an experiment on a sampled region counts. One that never found its region says nothing, if
// the region may have run unseen.
func (c *coverage) admit(e *recorder.Experiment, unsampled float64) bool {
	c.experiments, c.unsampled = c.experiments+1, c.unsampled+unsampled
	return !regionMissed(e) || unsampled <= muchUnsampled
}

func (c *coverage) warnings() []string {
	share := c.unsampled / max(1, c.experiments)
	if share <= muchUnsampled {
		return nil
	}
	return []string{fmt.Sprintf("sampled regions can come out too low: over %d0%% of the job's CPU time is in threads that cannot be sampled, "+
		"as they block signals, start others, end soon or each run too little. Name whole native functions or waits", min(9, int(10*share)))}
}
