package watch

import (
	"math/rand/v2"
	"time"
)

const (
	// fullCredit is how far hits may run ahead of the budget, so that a burst or a short run is counted exactly.
	fullCredit = 50 * time.Millisecond
	leastGap   = 4 * time.Millisecond
	// smoothing is the number of windows that the costs are averaged over.
	smoothing = 8
	// A thread that spends more than crowded of a window in traps has a rate that cannot be told from a higher one.
	crowded, mostCrowded = 1.0 / 3, 0.75
	// margin is how much dearer than xtop's own trial a hit can be, with cold caches and a busy sibling core.
	margin = 1.4
)

// A pace keeps one watchpoint within its budget. A hit traps whether or not it is recorded, so the only way to save
// is to take the watchpoint out between windows. Costs are those of the thread that has most hits.
type pace struct {
	budget float64 // 0 sets no limit
	credit time.Duration
	// gap is the time until the next window, or 0 while the watchpoint stays in.
	gap time.Duration

	share float64 // of a window that goes to traps
}

// spend accounts for a stretch in which the watchpoint stayed in.
func (p *pace) spend(elapsed, cost time.Duration) {
	if p.earn(elapsed, cost); p.credit < 0 && p.budget > 0 {
		p.gap, p.share = leastGap, min(1, float64(cost)/float64(max(1, elapsed)))
	}
}

func (p *pace) earn(elapsed, cost time.Duration) {
	p.credit = min(fullCredit, p.credit+time.Duration(p.budget*float64(elapsed))-cost)
}

// window accounts for a gap and the window after it, of which a share went to traps. switching is the time that putting
// the watchpoint in and taking it out took.
func (p *pace) window(gap, open time.Duration, share float64, switching time.Duration) {
	p.earn(gap+open, time.Duration(share*float64(open))+switching)
	p.share += (share - p.share) / smoothing
	if p.share < p.budget/2 && p.credit >= 0 {
		p.gap = 0
		return
	}
	// The gap is random, so that windows fall evenly on whatever period the program has. A debt is paid by degrees.
	cycle := (p.share*float64(open) + float64(switching) + float64(max(0, -p.credit))/smoothing) / p.budget
	mean := max(float64(leastGap), cycle-float64(open))
	p.gap = time.Duration(mean * (0.5 + rand.Float64()))
}

// weight returns how many hits one in a window stands for. Traps took a share of its thread's window, and without them
// the thread ran that much faster in the gap.
func weight(gap, open time.Duration, share float64) float64 {
	return 1 + float64(gap)/float64(open)/(1-min(share, mostCrowded))
}
