package compare

import (
	"math"
	"slices"
)

// An estimate is the logarithm of a ratio, and its bounds.
type estimate struct{ middle, low, high float64 }

// strength is above 1 for a change.
func (e estimate) strength() float64 {
	nearest := e.low
	if e.middle < 0 {
		nearest = e.high
	}
	if math.IsInf(e.middle, 0) {
		return 1 + nearest*math.Copysign(1, e.middle)
	}
	return e.middle / (e.middle - nearest)
}

// A judge sets a function against a yardstick, which is other functions of the same two runs.
type judge struct {
	z     float64
	drift float64 // a logarithm
}

func (j judge) estimate(f, yardstick pair) estimate {
	before, after := f[0].total, f[1].total
	if yardstick.empty() {
		return estimate{0, math.Inf(-1), math.Inf(1)}
	}
	common := math.Log(yardstick[1].total / yardstick[0].total)
	counting := f.countingVariance() + yardstick.countingVariance()
	low, high := oddsInterval(after, before, j.z*math.Sqrt(counting/f.countingVariance()))
	e := estimate{math.Log(after/before) - common, low - common, high - common}

	more := math.Hypot(layoutNoise, j.swing(f, yardstick, counting))
	if math.IsInf(e.middle, 0) {
		return estimate{e.middle, e.low - more, e.high + more}
	}
	return estimate{e.middle, e.middle - math.Hypot(e.middle-e.low, more), e.middle + math.Hypot(e.high-e.middle, more)}
}

// swing is how far unsteadiness, beyond the variance of counting, could move the ratio.
func (j judge) swing(f, yardstick pair, counting float64) float64 {
	variance := unsteadiness(f, yardstick)
	brief := studentQuantile(j.z, parts-1) * math.Sqrt(max(0, variance-counting))
	lasting := j.z * math.Sqrt(lastingVariance(variance, counting))
	if !f.throughout() { // phases that start at other times would look unsteady without bound
		return min(j.drift, max(brief, lasting))
	}
	return max(brief, lasting)
}

// lastingVariance does not let what plainly swings average out over the parts: a neighbour that takes the cache may stay
// for a whole run.
func lastingVariance(unsteadiness, counting float64) float64 {
	return parts * max(0, unsteadiness-2*counting)
}

// throughout reports whether a function ran in all parts of both runs, but perhaps the first and the last.
func (p pair) throughout() bool {
	return !slices.Contains(p[0].parts[1:parts-1], 0) && !slices.Contains(p[1].parts[1:parts-1], 0)
}

// oddsInterval bounds the logarithm of the ratio of two counts by Wilson's method, which holds for small ones and for 0.
func oddsInterval(a, b, z float64) (low, high float64) {
	reach := z * math.Sqrt(a*b/(a+b)+z*z/4)
	logit := func(a, b float64) float64 { return math.Log(max(0, a) / max(0, b)) }
	low, high = logit(a+z*z/2-reach, b+z*z/2+reach), logit(a+z*z/2+reach, b+z*z/2-reach)
	if a == 0 {
		low = math.Inf(-1)
	} else if b == 0 {
		high = math.Inf(1)
	}
	return low, high
}

// unsteadiness is the variance of the ratio's logarithm, from how it differs between the parts. Setting each
// part against the same part of the other run cancels the phases that both go through.
func unsteadiness(f, yardstick pair) float64 {
	var sum float64
	for i := range parts {
		var excess [2]float64
		for run := range excess {
			if f[run].total >= 0.5 {
				excess[run] = f[run].parts[i]/f[run].total - yardstick[run].parts[i]/yardstick[run].total
			}
		}
		sum += (excess[1] - excess[0]) * (excess[1] - excess[0])
	}
	return sum * parts / (parts - 1)
}
