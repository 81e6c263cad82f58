package query

import (
	"cmp"
	"math"
	"slices"
	"time"

	"xtop/recorder"
)

const (
	// longestPeriod is the most intervals after which a repeating pattern is still recognised.
	longestPeriod = 8
	medianOf      = 5
	// fading is what is left of a rule's past errors after each interval.
	fading = 0.9
)

// A usage is how a cell or a mapping has been touched.
type usage struct {
	recorder.HeatRange // as it last was
	intervals          int
	sum, most          int64
	time               time.Duration

	recent [longestPeriod]int64 // hot bytes, the latest first
	// errors are those of the rules: the value of 1 to longestPeriod intervals ago, and the median of the last few.
	errors [longestPeriod + 1]float64
}

// add returns u, or a new one if that is nil.
func (u *usage) add(r recorder.HeatRange, length time.Duration) *usage {
	if u == nil {
		u = &usage{}
	}
	for rule := 0; rule < len(u.errors) && u.intervals > 0; rule++ {
		u.errors[rule] = fading*u.errors[rule] + math.Abs(float64(u.guess(rule)-r.Hot))
	}
	copy(u.recent[1:], u.recent[:])
	u.HeatRange, u.recent[0] = r, r.Hot
	u.intervals, u.sum, u.most, u.time = u.intervals+1, u.sum+r.Hot, max(u.most, r.Hot), u.time+length
	return u
}

func (u *usage) mean() int64 { return min(u.Resident, u.sum/int64(u.intervals)) }

// guess applies a rule. Until it has the history that it needs, it repeats the last interval.
func (u *usage) guess(rule int) int64 {
	switch {
	case rule == longestPeriod && u.intervals >= medianOf:
		last := [medianOf]int64(u.recent[:medianOf])
		slices.Sort(last[:])
		return last[medianOf/2]
	case rule < min(longestPeriod, u.intervals):
		return u.recent[rule]
	}
	return u.recent[0]
}

// predict follows the rule that has lately erred least. Of equals it takes the first, which is "same as last time".
func (u *usage) predict() int64 { return u.guess(slices.Index(u.errors[:], slices.Min(u.errors[:]))) }

// A Forecast is the prediction of the next interval's hot memory, and how such predictions have fared in the range. Each
// was made from the intervals before it alone.
type Forecast struct {
	Next                  int64
	Predicted, SameAsLast Overlap
}

// An Overlap compares the bytes that were expected to be hot with those that were, cell by cell.
type Overlap struct{ Both, Either int64 }

func (o *Overlap) add(expected, actual int64) {
	o.Both, o.Either = o.Both+min(expected, actual), o.Either+max(expected, actual)
}

func (f *Forecast) judge(u *usage, actual int64) {
	if u != nil {
		f.Predicted.add(u.predict(), actual)
		f.SameAsLast.add(u.recent[0], actual)
	}
}

// FarLatency is what the model of far memory adds to the fetch of each cache line.
const FarLatency = 150 * time.Nanosecond

// A FarEstimate is how many bytes could move to far memory for a slowdown, where 0.01 is 1%. Least supposes that the
// touches of a cell or mapping fall evenly on its pages, and Most that they keep to the same ones.
type FarEstimate struct {
	Slowdown    float64
	Least, Most int64
}

// A farModel takes a page's visits for a Poisson process, whose rate follows from the share of intervals in which it was
// touched. A visit fetches all its cache lines, one after the other. A page that every interval touched has no known rate,
// and never moves.
type farModel struct{ even, same []farPart }

type farPart struct {
	bytes float64
	cost  float64 // seconds of stall a second, for each byte
}

// add takes a part that was there for a share of the range.
func (m *farModel) add(u *usage, share float64) {
	const cacheLine = 64
	part := func(bytes int64, hot float64) farPart {
		p := farPart{bytes: share * float64(bytes)}
		if hot > 0 && bytes > 0 {
			visits := -math.Log1p(-min(1, hot/float64(bytes))) * float64(u.intervals) / u.time.Seconds()
			p.cost = visits * FarLatency.Seconds() / cacheLine
		}
		return p
	}
	hot, used := float64(u.sum)/float64(u.intervals), min(u.most, u.Resident)
	m.even = append(m.even, part(u.Resident, hot))
	m.same = append(m.same, part(u.Resident-used, 0), part(used, hot))
}

// estimates spreads the stalls over the cores that the job keeps busy.
func (m *farModel) estimates(cores float64) (all []FarEstimate) {
	for _, parts := range [][]farPart{m.even, m.same} {
		slices.SortFunc(parts, func(a, b farPart) int { return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.bytes, b.bytes)) })
	}
	for _, slowdown := range []float64{0, 0.01, 0.03, 0.1} {
		even, same := movable(m.even, slowdown*cores), movable(m.same, slowdown*cores)
		all = append(all, FarEstimate{slowdown, min(even, same), max(even, same)})
	}
	return all
}

// movable takes the cheapest bytes until their stalls reach a limit.
func movable(parts []farPart, stall float64) int64 {
	var bytes float64
	for _, p := range parts {
		if math.IsInf(p.cost, 1) {
			break
		}
		if p.cost*p.bytes > stall {
			bytes += stall / p.cost
			break
		}
		bytes, stall = bytes+p.bytes, stall-p.cost*p.bytes
	}
	return int64(bytes)
}
