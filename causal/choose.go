//go:build unix

package causal

import (
	"math"
	"math/rand/v2"

	"xtop/internal/gain"
)

// A trial is a region and a speed-up, with the effects that have been measured for them.
type trial struct {
	region, speedup int
}

// A chooser spends experiments where they narrow the answer most.
type chooser struct {
	speedups []int // the headline first
	effects  map[trial][]float64
	tries    map[trial]int // including those that gave no effect
	random   *rand.Rand
}

func newChooser(speedups []int, random *rand.Rand) *chooser {
	return &chooser{speedups: speedups, effects: map[trial][]float64{}, tries: map[trial]int{}, random: random}
}

// firstRounds of every region at the headline speed-up come before all else, so that there soon is a ranking.
const firstRounds = gain.Fewest + 2

// next picks among the regions that can be tried, of which there is at least one.
func (c *chooser) next(regions []int) trial {
	t := c.pick(regions)
	c.tries[t]++
	return t
}

func (c *chooser) pick(regions []int) trial {
	neediest := trial{regions[0], c.speedups[0]}
	for _, i := range c.random.Perm(len(regions)) {
		if t := (trial{regions[i], c.speedups[0]}); c.tries[t] <= c.tries[neediest] {
			neediest = t
		}
	}
	if c.tries[neediest] < firstRounds {
		return neediest
	}
	// Each is drawn with a chance that grows with what it is worth.
	var best trial
	soonest := math.Inf(1)
	for _, region := range regions {
		for _, speedup := range c.speedups {
			t := trial{region, speedup}
			if wait := c.random.ExpFloat64() / math.Pow(c.worth(t), 2); wait <= soonest {
				best, soonest = t, wait
			}
		}
	}
	return best
}

// worth is about how much one more experiment would narrow an interval, and how much that matters. A width is taken
// to be at least half of what the region's other trials suggest, so that a few results that agree by luck do not end it.
func (c *chooser) worth(t trial) float64 {
	headline := trial{t.region, c.speedups[0]}
	var spread, count float64
	for _, speedup := range c.speedups {
		if effects := c.effects[trial{t.region, speedup}]; len(effects) >= gain.Fewest {
			spread, count = spread+c.spread(effects), count+1
		}
	}
	const leastSpread, unknownSpread = 0.01, 0.1
	spread = max(leastSpread, spread/max(1, count))
	if count == 0 { // its first rounds were dropped
		spread = unknownSpread
	}
	if effects := c.effects[t]; len(effects) >= gain.Fewest {
		spread = max(spread/2, c.spread(effects))
	}
	weight := 1.0
	if t == headline {
		weight = 2.5
	} else if gain.Of(c.effects[headline], false).Verdict() == gain.NoEffect {
		weight = 0.6
	}
	return weight * spread / float64(1+c.tries[t])
}

func (*chooser) spread(effects []float64) float64 {
	_, margin := gain.TrimmedMean(effects)
	const wildest = 0.5 // a hopeless trial must not take all the time
	return min(wildest, margin*math.Sqrt(float64(len(effects)))/2)
}
