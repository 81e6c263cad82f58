package compare

import (
	"maps"
	"math"
	"path"
	"slices"

	"xtop/recorder"
	"xtop/recorder/query"
)

const (
	// parts is the number of equal stretches into which each run is cut, to see how steady a function's share is.
	parts = 24
	// layoutNoise is what a function's speed can differ by from run to run and yet be steady within each.
	layoutNoise = 0.02
	// leastShare is the least gain or loss, as a part of the whole, that is reported.
	leastShare = 0.002
)

// A series is a function's own weight in one run, in all and by part, in units of one sample's mean weight.
type series struct {
	total float64
	parts [parts]float64
}

func (s series) minus(other series) series {
	s.total -= other.total
	for i := range s.parts {
		s.parts[i] -= other.parts[i]
	}
	return s
}

// A pair is a series before and after.
type pair [2]series

func (p pair) minus(other pair) pair { return pair{p[0].minus(other[0]), p[1].minus(other[1])} }

func (p pair) empty() bool { return min(p[0].total, p[1].total) < 0.5 }

type function struct {
	pair
	name    string
	weights [2]int64
}

// nameOf leaves out a Python file's folder, which differs from one checkout to the next.
func nameOf(f query.Function) string {
	if f.File == "" {
		return f.Name
	}
	return f.Name + " (" + path.Base(f.File) + ")"
}

// gather returns the functions that are large enough to matter in either run, and the sum of all.
func gather(sides [2]Side, profiles [2]*query.Profile) (functions []*function, all pair) {
	byName := map[string]*function{}
	for run, p := range profiles {
		for _, row := range p.Top(query.FlameOptions{}) {
			name := nameOf(row.Function)
			if byName[name] == nil {
				byName[name] = &function{name: name}
			}
			byName[name].weights[run] += row.Self
		}
	}
	maps.DeleteFunc(byName, func(_ string, f *function) bool {
		return float64(f.weights[0]) < leastShare*float64(profiles[0].Total) && float64(f.weights[1]) < leastShare*float64(profiles[1].Total)
	})
	timed := !sides[0].Session.Overview().Import.Untimed && !sides[1].Session.Overview().Import.Untimed
	for run, p := range profiles {
		unit := float64(p.Total) / float64(max(1, p.Samples))
		all[run].total = float64(p.Total) / unit
		for _, f := range byName {
			f.pair[run].total = float64(f.weights[run]) / unit
		}
		for i := 0; i < parts && timed; i++ {
			part := sides[run].part(i).profile(p.Weight)
			all[run].parts[i] = float64(part.Total) / unit
			for _, row := range part.Top(query.FlameOptions{}) {
				if f := byName[nameOf(row.Function)]; f != nil {
					f.pair[run].parts[i] += float64(row.Self) / unit
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		functions = append(functions, byName[name])
	}
	return functions, all
}

func (s Side) part(i int) Side {
	from, to := s.Session.Overview().Span(s.Filter)
	edge := func(i int) recorder.Time { return from + (to-from)/parts*recorder.Time(i) }
	if s.Filter.From, s.Filter.To = edge(i), edge(i+1); i == parts-1 {
		s.Filter.To = to
	}
	return s
}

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
	own := 1/max(1, before) + 1/max(1, after)
	counting := j.z * math.Sqrt(own+1/yardstick[0].total+1/yardstick[1].total)
	low, high := oddsInterval(after, before, counting/math.Sqrt(own))
	e := estimate{math.Log(after/before) - common, low - common, high - common}

	// Phases that start at other times make a share look unsteady without bound, but speed varies only so much.
	unsteady := studentQuantile(j.z, parts-1) * unsteadiness(f, yardstick)
	more := math.Hypot(layoutNoise, min(j.drift, math.Sqrt(max(0, unsteady*unsteady-counting*counting))))
	if math.IsInf(e.middle, 0) {
		return estimate{e.middle, e.low - more, e.high + more}
	}
	return estimate{e.middle, e.middle - math.Hypot(e.middle-e.low, more), e.middle + math.Hypot(e.high-e.middle, more)}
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

// unsteadiness is the standard error of the ratio's logarithm, from how it differs between the parts. Setting each
// part against the same part of the other run cancels the phases that both go through.
func unsteadiness(f, yardstick pair) float64 {
	var sum float64
	for i := range parts {
		var excess [2]float64
		for run := range excess {
			if f[run].total > 0 {
				excess[run] = f[run].parts[i]/f[run].total - yardstick[run].parts[i]/yardstick[run].total
			}
		}
		sum += (excess[1] - excess[0]) * (excess[1] - excess[0])
	}
	return math.Sqrt(sum * parts / (parts - 1))
}

// clearest returns the function that has most clearly changed against the rest of the yardstick, or -1. With two
// functions, one slower is the other faster, so of near equals it takes the one whose own weight moved more.
func (j judge) clearest(functions []*function, yardstick pair, units [2]float64) int {
	strengths := make([]float64, len(functions))
	for i, f := range functions {
		strengths[i] = j.estimate(f.pair, yardstick.minus(f.pair)).strength()
	}
	best, least, most := -1, 0.9*slices.Max(append(strengths, 0)), -1.0
	for i, f := range functions {
		moved := math.Abs(math.Log(f.pair[1].total * units[1] / (f.pair[0].total * units[0])))
		if strengths[i] > max(1, least) && moved > most {
			best, most = i, moved
		}
	}
	return best
}

func (r *Result) compareFunctions(before, after Side, o Options) {
	if r.Before.Total == 0 || r.After.Total == 0 {
		return
	}
	profiles := [2]*query.Profile{r.Before, r.After}
	functions, all := gather([2]Side{before, after}, profiles)
	r.Compared[Function] = len(functions)
	// What a unit stands for, so that runs sampled at different rates compare.
	units := [2]float64{float64(r.Before.Total) / all[0].total, float64(r.After.Total) / all[1].total}
	if r.Before.IsSamples() && r.Before.CPUTime > 0 && r.After.CPUTime > 0 {
		units = [2]float64{float64(r.Before.CPUTime) / all[0].total, float64(r.After.CPUTime) / all[1].total}
	}

	j := judge{z: normalQuantile(len(functions)), drift: math.Log1p(o.Drift)}
	moved, steady, yardstick := j.divide(functions, all, units)
	if yardstick.empty() { // the runs have no function in common
		yardstick = all
	} else {
		r.Common = yardstick[1].total * units[1] / (yardstick[0].total * units[0])
	}
	for _, f := range steady {
		r.resolve(j.estimate(f.pair, yardstick.minus(f.pair)))
	}
	for _, f := range moved {
		e := j.estimate(f.pair, yardstick)
		r.resolve(e)
		share := math.Abs(f.pair[1].total*yardstick[0].total/yardstick[1].total-f.pair[0].total) / all[0].total
		if e.strength() > 1 && share >= leastShare {
			r.Changes = append(r.Changes, Change{
				Kind: Function, Name: f.name, Before: f.weights[0], After: f.weights[1],
				Ratio: math.Exp(e.middle), Low: math.Exp(e.low), High: math.Exp(e.high), Share: share,
			})
		}
	}
}

// divide takes the functions that have changed out of the yardstick: those that are new or gone, and then one at a
// time the clearest, which would otherwise make the others seem to have changed the opposite way.
func (j judge) divide(functions []*function, all pair, units [2]float64) (moved, steady []*function, yardstick pair) {
	yardstick = all
	for _, f := range functions {
		if min(f.weights[0], f.weights[1]) == 0 && j.estimate(f.pair, all).strength() > 1 {
			moved, yardstick = append(moved, f), yardstick.minus(f.pair)
		} else {
			steady = append(steady, f)
		}
	}
	for i := j.clearest(steady, yardstick, units); i >= 0; i = j.clearest(steady, yardstick, units) {
		moved, yardstick = append(moved, steady[i]), yardstick.minus(steady[i].pair)
		steady = slices.Delete(steady, i, i+1)
	}
	return moved, steady, yardstick
}

// resolve lowers the resolution to that of one more function.
func (r *Result) resolve(e estimate) {
	if least := math.Expm1(e.middle - e.low); least < math.Inf(1) && (r.Resolution == 0 || least < r.Resolution) {
		r.Resolution = least
	}
}
