package funcs

import (
	"testing"
	"time"
)

func TestPaceKeepsToTheBudget(t *testing.T) {
	const budget = 0.01
	for rate := 1000.0; rate < 2e7; rate *= 1.5 {
		var p pace
		var beyond time.Duration
		for range 3600 {
			watched, hookedShare := time.Second, 1.0
			if p.gap > 0 {
				watched, hookedShare = window, float64(window)/float64(p.gap)
			}
			p.adjust(int64(rate*watched.Seconds()), rate, budget)
			cost := hookedShare * rate * (countCost.Seconds() + timeCost.Seconds()/float64(p.oneIn))
			beyond += time.Duration(max(cost-1.05*budget, 0) * float64(time.Second))
		}
		if fits := rate*(countCost+timeCost).Seconds() <= budget; fits != (p.step(budget) == allTimed) || beyond > grace+2*time.Second {
			t.Errorf("at %.0f calls a second: %+v, and %v beyond the budget in an hour", rate, p, beyond)
		}
		for range 5 {
			p.adjust(1, 100, budget)
		}
		if p.step(budget) != allTimed {
			t.Errorf("once calm after %.0f calls a second: %+v", rate, p)
		}
	}
	var unlimited pace
	if unlimited.adjust(1e12, 1e8, 1); unlimited.step(1) != allTimed {
		t.Errorf("with no limit: %+v", unlimited)
	}
}
