package latency

import "time"

const (
	// leastLoad is the least that a job is taken to use of a core.
	leastLoad = 0.25
	// stackShare is the part of the budget that is kept for stacks.
	stackShare  = 0.2
	stackCost   = 15 * time.Microsecond
	firstCredit = 3 * time.Millisecond
	// startCredit lets a command's start, which is one burst, be counted exactly.
	startCredit = 40 * time.Millisecond
	maxSavings  = 2 // seconds of allowance
	maxDebt     = 10
	// windowMargin pays for the ends that are awaited after a window, and for attaching.
	windowMargin = 1.4
	// maxDuty leaves time for those ends.
	maxDuty = 1.0 / 3
)

// A Pacer decides for what share of the time a probe may run.
type Pacer struct {
	budget float64 // 0 for no limit
	load   float64 // of the job, in cores
	credit time.Duration
	paced  bool    // it runs in windows
	rate   float64 // the probe's cost while it runs, in cores
}

// NewPacer returns a Pacer for that share of the job's CPU time. A budget of 0 sets no limit.
func NewPacer(budget float64, starting bool) *Pacer {
	p := &Pacer{budget: budget, load: leastLoad, credit: firstCredit}
	if starting {
		p.credit = startCredit
	}
	return p
}

// SetLoad tells how many cores the job has lately used. A job that mostly waits may spend some of the time that it has
// to spare too, since its long calls are what a window would miss.
func (p *Pacer) SetLoad(cores float64) { p.load = max(cores, min(1-cores, 4*cores), leastLoad) }

func (p *Pacer) allowed() float64 { return p.budget * (1 - stackShare) * p.load }

// Observe takes what the probe has spent since the last call, of which time it ran for open.
func (p *Pacer) Observe(elapsed, open, spent time.Duration) {
	second := time.Duration(p.allowed() * float64(time.Second))
	most := max(maxSavings*second, p.credit)
	p.credit = min(max(p.credit+time.Duration(p.allowed()*float64(elapsed))-spent, -maxDebt*second), most)
	if open > 0 {
		p.rate = max(float64(spent)/float64(open), p.rate/2)
	}
}

// Overdrawn reports whether a probe that runs all the time must stop doing so.
func (p *Pacer) Overdrawn() bool { return p.budget > 0 && p.credit < 0 }

// Busy reports whether the probe could soon be overdrawn.
func (p *Pacer) Busy() bool { return p.budget > 0 && p.rate > p.allowed()/2 }

// Duty returns the share of the next interval for which the probe may run: 1 for all of it.
func (p *Pacer) Duty() float64 {
	if p.budget == 0 || p.credit >= 0 && (p.rate <= p.allowed() || !p.paced) {
		p.paced = false
		return 1
	}
	p.paced = true
	duty := min(p.allowed()/(p.rate*windowMargin), maxDuty)
	if p.credit < 0 {
		return duty / 2
	}
	return duty
}

// Scale returns how many cases of an interval each one in its window stands for. In the window the job also paid for
// the probe, and so did less than outside it.
func (p *Pacer) Scale(interval, window, spent time.Duration) float64 {
	const mostLost = 0.75
	lost := min(float64(spent)/float64(window)/max(p.load, 1), mostLost)
	return 1 + float64(max(interval-window, 0))/float64(window)/(1-lost)
}

// Changed reports whether a duty differs enough from the last one shown for the user to be told.
func Changed(shown, duty float64) bool {
	return (duty == 1) != (shown == 1) || duty >= 2*shown || duty <= shown/2
}

// StackGap returns the average time between stacks.
func (p *Pacer) StackGap() time.Duration {
	const shortest, longest = time.Millisecond, 200 * time.Millisecond
	if p.budget == 0 {
		return shortest
	}
	return min(max(time.Duration(float64(stackCost)/(p.budget*stackShare*p.load)), shortest), longest)
}
