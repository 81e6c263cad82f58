package compare

import (
	"math"
	"strings"

	"xtop/recorder"
	"xtop/recorder/query"
)

const (
	// gpuDrift is how far a GPU's speed may differ between the runs, as its clock follows heat and power.
	gpuDrift = 0.03
	// fewestTimed is the least number of cases, in each run, of anything that is compared.
	fewestTimed = 5
	// leastTime is the least gain or loss that is reported in what the user did not ask to have timed.
	leastTime = 0.005
)

// A timing describes the durations of one thing in one run, in nanoseconds.
type timing struct {
	timed, count   float64
	mean, variance float64
	asked          bool // the user chose to time it, so that any change matters
}

// add takes in a case, by Welford's method.
func (t *timing) add(ns, weight float64) {
	old := t.mean
	t.count += weight
	t.mean += (ns - old) * weight / t.count
	t.variance += ((ns-old)*(ns-t.mean) - t.variance) * weight / t.count
}

func timingOf(d query.Distribution, count int64) *timing {
	t := &timing{timed: float64(d.Records)}
	for duration, weight := range d.Cells() {
		t.add(float64(duration), weight)
	}
	if count > 0 { // the total is exact, and the cells are a few percent wide
		t.mean, t.count = float64(d.Total)/float64(count), float64(count)
	}
	return t
}

// timings are the things of one kind, with the time that their shares are of.
type timings struct {
	byName map[string]*timing
	whole  float64
}

func (t timings) add(name string, ns float64) {
	if t.byName[name] == nil {
		t.byName[name] = &timing{asked: true}
	}
	t.byName[name].add(ns, 1)
	t.byName[name].timed++
}

func (s Side) newTimings() timings {
	from, to := s.Session.Overview().Span(s.Filter)
	return timings{byName: map[string]*timing{}, whole: float64(max(1, to-from))}
}

func (s Side) kernels() timings {
	table := s.Session.Launches(s.Filter)
	t := timings{byName: map[string]*timing{}, whole: float64(table.RunTotal)}
	for _, row := range table.Rows {
		if row.Untimed > 0 {
			row.Count = 0
		}
		if row.Kind != recorder.LaunchSync && row.Kind != recorder.LaunchGraph {
			t.byName[row.Name] = timingOf(row.Run, row.Count)
		}
	}
	return t
}

// warps takes the median warp of each launch as one case, since the warps of a launch share their luck.
func (s Side) warps() timings {
	const mostLaunches = 32
	t := s.newTimings()
	for _, launch := range s.Session.WarpLaunches(s.Filter) {
		if known := t.byName[launch.Kernel]; known != nil && known.timed == mostLaunches {
			continue
		}
		if w := s.Session.Warps(launch); w != nil {
			t.add(launch.Kernel, float64(w.Median))
		}
	}
	return t
}

// calls leaves out the waits for a core, which tell how busy the machine was.
func (s Side) calls() timings {
	t := s.newTimings()
	for _, row := range s.Session.Calls(s.Filter).Rows {
		if row.Kind == recorder.CallRunQueue {
			continue
		}
		one := timingOf(row.Time, row.Count)
		one.asked = row.Kind == recorder.CallFunction
		t.byName[strings.TrimPrefix(row.Kind.String()+" ", recorder.CallFunction.String()+" ")+row.Name] = one
	}
	return t
}

func (s Side) spans() timings {
	t := s.newTimings()
	s.Session.EachSpan(s.Filter, func(span query.Span) { t.add(span.Kind.String()+" "+span.Name, float64(span.Duration())) })
	return t
}

// compareDurations reports the means that differ by more than their errors and the drift together.
func (r *Result) compareDurations(kind string, before, after timings, drift float64) {
	var names []string
	for name, b := range before.byName {
		if a := after.byName[name]; a != nil && min(a.timed, b.timed) >= fewestTimed && min(a.mean, b.mean) > 0 {
			names = append(names, name)
			r.Compared[kind]++
		}
	}
	z := normalQuantile(len(names))
	for _, name := range names {
		b, a := before.byName[name], after.byName[name]
		relative := func(t *timing) float64 { return t.variance / (t.timed - 1) / (t.mean * t.mean) }
		reach := math.Log1p(drift) + studentQuantile(z, min(a.timed, b.timed)-1)*math.Sqrt(relative(a)+relative(b))
		ratio, share := a.mean/b.mean, math.Abs(a.mean-b.mean)*b.count/before.whole
		if math.Abs(math.Log(ratio)) > reach && (share >= leastTime || a.asked) {
			r.Changes = append(r.Changes, Change{
				Kind: kind, Name: name, Before: int64(b.mean + 0.5), After: int64(a.mean + 0.5),
				Ratio: ratio, Low: ratio / math.Exp(reach), High: ratio * math.Exp(reach), Share: share,
			})
		}
	}
	// Other things come and go with the flags that a run was recorded with.
	if kind == Kernel && before.whole > 0 && after.whole > 0 {
		r.addUnmatched(before, after, func(mean int64) Change { return Change{Before: mean} })
		r.addUnmatched(after, before, func(mean int64) Change {
			return Change{After: mean, Ratio: math.Inf(1), Low: math.Inf(1), High: math.Inf(1)}
		})
	}
}

func (r *Result) addUnmatched(in, notIn timings, change func(mean int64) Change) {
	for name, t := range in.byName {
		if share := t.mean * t.count / in.whole; notIn.byName[name] == nil && share >= leastTime && t.timed >= fewestTimed {
			c := change(int64(t.mean + 0.5))
			c.Kind, c.Name, c.Share = Kernel, name, share
			r.Changes = append(r.Changes, c)
			r.Compared[Kernel]++
		}
	}
}
