package compare

import (
	"cmp"
	"math"
	"slices"
)

// A yardstick is the sum of the functions that have not changed, each counted as far as it is steady. The ratio of its
// two runs is what the machine's speed and the runs' lengths did to all of them.

// divide takes the functions that have changed out of the yardstick: those that are new or gone, and then one at a
// time the clearest, which would otherwise make the others seem to have changed the opposite way.
func (j judge) divide(functions []*function, all pair, units [2]float64) (moved, kept []*function, yardstick pair) {
	small := &function{pair: all}
	for _, f := range functions {
		small.pair = small.minus(f.pair)
		if min(f.weights[0], f.weights[1]) == 0 && j.estimate(f.pair, all).strength() > 1 {
			moved = append(moved, f)
		} else {
			kept = append(kept, f)
		}
	}
	yardstick = weigh(append(slices.Clip(kept), small))
	for i := j.clearest(kept, yardstick, units); i >= 0; i = j.clearest(kept, yardstick, units) {
		moved, yardstick = append(moved, kept[i]), yardstick.minus(kept[i].counted)
		kept = slices.Delete(kept, i, i+1)
	}
	return moved, kept, yardstick
}

// weigh makes a yardstick. A function that waits for memory can swing by a quarter with what else the machine does, and
// would blur the rest. Steadiness is itself measured against the yardstick, so a few rounds find both.
func weigh(functions []*function) (yardstick pair) {
	const rounds = 5
	weights := slices.Repeat([]float64{1}, len(functions))
	for round := 0; ; round++ {
		yardstick = pair{}
		most := slices.Max(weights)
		for i, f := range functions {
			f.counted = pair{}.plus(f.pair, weights[i]/most)
			yardstick = yardstick.plus(f.counted, 1)
		}
		if round == rounds {
			return yardstick
		}
		for i, f := range functions {
			if rest := yardstick.minus(f.counted); !rest.empty() {
				counting := f.countingVariance() + rest.countingVariance()
				weights[i] = counting / (counting + lastingVariance(unsteadiness(f.pair, rest), counting))
			}
		}
	}
}

// changed lists the functions that differ from the rest of the yardstick, clearest first. It leaves out the one at skip.
func (j judge) changed(functions []*function, yardstick pair, skip int) (found []int) {
	strengths := make([]float64, len(functions))
	for i, f := range functions {
		if strengths[i] = j.estimate(f.pair, yardstick.minus(f.counted)).strength(); strengths[i] > 1 && i != skip {
			found = append(found, i)
		}
	}
	slices.SortStableFunc(found, func(a, b int) int { return cmp.Compare(strengths[b], strengths[a]) })
	return found
}

// clearest returns the function that has most clearly changed, or -1. Where any one of several would explain all, as
// one of two being slower is the other being faster, it takes the one whose own weight moved most.
func (j judge) clearest(functions []*function, yardstick pair, units [2]float64) int {
	const mostTried = 4
	found := j.changed(functions, yardstick, -1)
	if len(found) == 0 {
		return -1
	}
	best, most := found[0], -1.0
	for _, i := range found[:min(len(found), mostTried)] {
		f := functions[i]
		moved := math.Abs(math.Log(f.pair[1].total * units[1] / (f.pair[0].total * units[0])))
		if moved > most && len(j.changed(functions, yardstick.minus(f.counted), i)) == 0 {
			best, most = i, moved
		}
	}
	return best
}
