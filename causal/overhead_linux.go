package causal

import (
	"fmt"
	"math"
	"time"

	"xtop/causal/internal/ledger"
)

// hookHits counts the job's hits, and those of them inside the regions that were tried.
type hookHits struct{ all, inRegion int64 }

func countHits(books *ledger.Ledger) (hits hookHits) {
	for _, account := range books.Accounts() {
		hits.all, hits.inRegion = hits.all+account.Hits, hits.inRegion+account.HitsInRegion
	}
	return hits
}

// shareInRegion is of the hits since an earlier count. Accounts can be forgotten, or overwritten by the job.
func (h hookHits) shareInRegion(before hookHits) float64 {
	return min(max(float64(h.inRegion-before.inRegion)/float64(max(1, h.all-before.all)), 0), 1)
}

// discountHooks takes the hooks' own time out of both windows. It lengthens them alike, but so makes a region a smaller
// part of the work than it is. They take a share of the baseline, and the speed-up has removed a part of their time already.
func discountHooks(baseline, trial *measurement, share, removed float64) {
	if baseline.units <= 0 {
		return
	}
	perUnit := share * float64(baseline.virtual) / float64(baseline.units)
	baseline.virtual -= time.Duration(perUnit * float64(baseline.units))
	trial.virtual -= min(time.Duration(perUnit*(1-removed)*float64(trial.units)), trial.virtual/2)
}

// tooShort is the hooks' share of the work above which discounting them can itself be some points off.
const tooShort = 0.15

func overheadWarnings(share float64) []string {
	if share <= tooShort {
		return nil
	}
	return []string{fmt.Sprintf("a unit of work is too short to measure well: xtop's hooks take about %.0f0%% of it", math.Round(10*share))}
}
