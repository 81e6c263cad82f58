package stop

import (
	"slices"
	"time"
)

// slowest is the longest period. The budget gives way rather than that the profile stays empty.
const slowest = time.Second

// pace chooses the period at which stops keep to the budget.
type pace struct {
	asked  time.Duration
	budget float64 // 0 sets no limit

	stalls [32]time.Duration // the latest
	count  int

	samples int           // since the rate was last shown
	sampled time.Duration // the CPU time that they stand for
	shown   int
}

// add notes how long a stop kept its thread from running, and the CPU time that its sample stands for.
func (p *pace) add(stall, sampled time.Duration) {
	p.samples++
	p.sampled += sampled
	p.stalls[p.count%len(p.stalls)] = stall
	p.count++
}

func (p *pace) period() time.Duration {
	if p.budget <= 0 || p.count < 2 {
		return p.asked
	}
	// The slowest eighth is left out: those stops were held up by the first read of a file, or by a busy machine.
	sorted := p.stalls
	recent := sorted[:min(p.count, len(sorted))]
	slices.Sort(recent)
	recent = recent[:len(recent)-(len(recent)+7)/8]
	var sum time.Duration
	for _, stall := range recent {
		sum += stall
	}
	return max(p.asked, time.Duration(min(float64(slowest), float64(sum)/float64(len(recent))/p.budget)))
}

// shownHz returns the rate for the status: that reached in the latest samples, once it has moved by a fifth.
func (p *pace) shownHz(asked int) int {
	hz := p.shown
	switch {
	case p.samples >= 8 || p.sampled >= slowest:
		hz = max(1, int(time.Duration(p.samples)*time.Second/p.sampled))
		p.samples, p.sampled = 0, 0
	case p.shown == 0:
		hz = asked
	}
	if 5*hz >= 4*asked {
		p.shown = asked
	} else if 5*max(hz-p.shown, p.shown-hz) > p.shown {
		p.shown = hz
	}
	return p.shown
}
