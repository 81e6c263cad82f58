package memory

import (
	"cmp"
	"math/bits"
	"time"
)

// What the probe costs the thread that allocates. docs/performance.md has the measurement.
const (
	allocationCost = 100 * time.Nanosecond
	freeCost       = 45 * time.Nanosecond
	// A sample is timed, since that of a deep Python stack takes ten times this.
	leastSampleCost = 20 * time.Microsecond
)

const (
	// sampleShare is the part of the budget that goes to stacks.
	sampleShare = 0.2
	// usualCredit is the CPU time that the hooks may take beyond the budget, so that a burst of allocations, such as a
	// program's start, does not end the following of live memory.
	usualCredit = time.Second
	// The hooks are in for a window at a time. Putting them in and out stops the target, so windows are far apart.
	window                  = 50 * time.Millisecond
	shortestGap, longestGap = 500 * time.Millisecond, 20 * time.Second
)

// A pace keeps the hooks on malloc and free within the budget.
type pace struct {
	budget       float64 // 0 for no limit
	credit, debt time.Duration
	// gap is the time between the windows in which allocations are hooked, or 0 while they always are.
	gap time.Duration
	// blind is set, for good, once frees are too many to stay hooked.
	blind bool
	// needed is the highest budget that following everything would have taken.
	needed float64
	slowed float64 // the share of a window that the job loses to the hooks

	sampleCost time.Duration
}

// work is what the programs of memory.bpf.c have done.
type work struct {
	Allocations, Samples uint64
	Sampling             time.Duration
}

// observe takes the work of a stretch in which they were hooked, and the cores that the job has lately used.
// It takes frees to be as many.
func (p *pace) observe(done work, open time.Duration, cores float64) {
	if done.Samples > 0 {
		p.sampleCost = (p.sampleCost + done.Sampling/time.Duration(done.Samples)) / 2
	}
	if p.budget == 0 || open <= 0 {
		return
	}
	// A job that mostly waits is slowed by far less than its CPU time suggests.
	cores = max(cores, 0.5)
	allowed, spent := p.budget*(1-sampleShare)*cores, float64(done.Allocations)*float64(allocationCost+freeCost)/float64(open)
	p.slowed = min(spent/cores, 0.9)
	if p.gap == 0 {
		if p.debt = max(0, p.debt+time.Duration((spent-allowed)*float64(open))); p.debt <= time.Duration(cores*float64(p.credit)) {
			return
		}
	}
	p.needed = max(p.needed, p.budget*spent/allowed)
	frees := spent * float64(freeCost) / float64(allocationCost+freeCost)
	p.blind = p.blind || frees > 0.9*allowed
	duty := allowed / spent
	if !p.blind {
		duty = (allowed - frees) / (spent - frees)
	}
	switch {
	case duty >= 2 && !p.blind:
		p.gap = 0 // the debt stays, so that the next burst leads back at once
	case duty >= 1:
		p.gap = shortestGap
	default:
		p.gap = min(max(time.Duration(float64(window)*(1/duty-1)), shortestGap), longestGap)
	}
}

// scale returns the bytes that one in the next window stands for.
func (p *pace) scale() float64 { return 1 + float64(p.gap)/float64(window)/(1-p.slowed) }

// rate returns the samples that may be taken in a second of hooking.
func (p *pace) rate(cores float64) float64 {
	const mostBudget, least = 0.5, 20
	share := min(cmp.Or(p.budget, mostBudget)*p.scale(), mostBudget) * sampleShare
	return max(share*max(cores, 1)/max(p.sampleCost, leastSampleCost).Seconds(), least)
}

// A control is struct control of memory.bpf.c.
type control struct {
	Step   uint64
	Tokens int64
}

const (
	burst = 256 // samples; their stacks mostly fit the ring
	// The step is at least the live bytes over liveSamples, so that the table of blocks grows with their logarithm.
	liveSamples = 4096
)

// finestSteps are powers of two. A device's blocks are few and large.
var finestSteps = [heaps]uint64{4 << 10, 1}

// refill adds tokens, and halves the step each time that a burst's worth has gone unused. spare carries those over.
func (c *control) refill(h heap, tokens float64, live int64, spare *float64) {
	*spare += tokens
	taken := min(max(burst-c.Tokens, 0), int64(*spare))
	c.Tokens, *spare = max(c.Tokens, 0)+taken, *spare-float64(taken)
	for ; *spare >= burst/4; *spare -= burst / 4 {
		c.Step /= 2
	}
	finest := finestSteps[h]
	if h == host {
		finest = max(finest, uint64(max(live, 0))/liveSamples)
	}
	c.Step = 1 << (bits.Len64(max(c.Step, finest)) - 1) // the target may have written anything
}
