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
	parts = 12
	// layoutNoise is what a function's speed can differ by from run to run and yet be steady within each.
	layoutNoise = 0.02
	// leastShare is the least gain or loss, as a part of the whole, that is reported.
	leastShare = 0.002
)

// A series is a function's own weight in one run, in all and by part, in units of one sample's mean weight.
type series struct {
	total    float64
	variance float64 // of total, from counting
	parts    [parts]float64
}

// A pair is a series before and after.
type pair [2]series

func (p pair) plus(other pair, times float64) pair {
	for run := range p {
		p[run].total += times * other[run].total
		p[run].variance += times * math.Abs(times) * other[run].variance // a negative one undoes a positive one
		for i := range parts {
			p[run].parts[i] += times * other[run].parts[i]
		}
	}
	return p
}

func (p pair) minus(other pair) pair { return p.plus(other, -1) }

// countingVariance is that of the logarithm of its ratio, from the luck of sampling alone.
func (p pair) countingVariance() (sum float64) {
	for _, s := range p {
		if s.total < 0.5 || s.variance <= 0 {
			s.total, s.variance = 1, 1
		}
		sum += s.variance / (s.total * s.total)
	}
	return sum
}

func (p pair) empty() bool { return min(p[0].total, p[1].total) < 0.5 }

type function struct {
	pair
	name    string
	weights [2]int64
	counted pair // what it adds to the yardstick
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
		counted := func(weight int64) series {
			return series{total: float64(weight) / unit, variance: float64(weight) / unit}
		}
		all[run] = counted(p.Total)
		for _, f := range byName {
			f.pair[run] = counted(f.weights[run])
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
		r.resolve(j.estimate(f.pair, yardstick.minus(f.counted)))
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

// resolve lowers the resolution to that of one more function.
func (r *Result) resolve(e estimate) {
	if least := math.Expm1(e.middle - e.low); least < math.Inf(1) && (r.Resolution == 0 || least < r.Resolution) {
		r.Resolution = least
	}
}
