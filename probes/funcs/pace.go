package funcs

import (
	"fmt"
	"math"
	"time"

	"xtop/internal/format"
)

// What a call costs its thread, measured on x86-64.
const (
	countCost = 50 * time.Nanosecond
	timeCost  = 80 * time.Nanosecond // on top of that
)

const (
	// leastTimed is how many calls a second are timed whatever the budget, which costs 0.02%.
	leastTimed = 2000
	// grace is the CPU time that exact counting may take beyond the budget before it gives way to windows.
	grace = 5 * time.Second
	// The hooks are in for a window, and out for at most longestGap.
	window     = 50 * time.Millisecond
	longestGap = 10 * time.Second
)

// A pace keeps one function within its budget: it times every call, or counts all and times a share, or at last
// hooks it only in windows.
type pace struct {
	oneIn int     // the calls for each that is timed; 0 before any was seen
	load  float64 // the share of the target's time that counting takes
	debt  time.Duration
	gap   time.Duration // between windows; 0 while the hooks stay in
}

// adjust takes the calls of an interval, and their rate a second and busy core in the process with the highest.
func (p *pace) adjust(calls int64, rate, budget float64) {
	if budget >= 1 || rate <= 0 {
		*p = pace{oneIn: 1}
		return
	}
	p.load = rate * countCost.Seconds()
	share := max((budget-p.load)/(rate*timeCost.Seconds()), leastTimed/rate)
	p.oneIn = 1 << max(0, int(math.Ceil(-math.Log2(share))))
	if p.load <= budget {
		p.debt, p.gap = 0, 0
		return
	}
	if p.debt += time.Duration(float64(calls) * float64(countCost) * (1 - budget/p.load)); p.debt > grace {
		// Putting the hooks in and out stops the target too, so windows are a second apart at least.
		p.gap = min(max(time.Duration(float64(window)*p.load/budget), time.Second), longestGap)
	}
}

// share is struct control's.
func (p *pace) share() uint64 { return math.MaxUint64 / uint64(max(p.oneIn, 1)) }

// shortfall says what is not measured, or nothing.
func (p *pace) shortfall(budget float64) string {
	switch {
	case p.gap > 0:
		return fmt.Sprintf("called too often to count within the budget, so it is hooked for %s at a time; counts are estimates, and low where the hooks slow it",
			format.Duration(window))
	case p.load > budget:
		return "called so often that counting alone passes the budget; every call is counted for now, and a sample of them is timed"
	case p.oneIn > 1:
		return "called too often to time within the budget; every call is counted, and a sample of them is timed"
	}
	return ""
}
