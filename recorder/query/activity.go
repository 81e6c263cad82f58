package query

import (
	"maps"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Bucket is what happened in one interval. The session counts by the second, and shares a second's count among
// shorter buckets.
type Bucket struct {
	Samples, Launches float64
	Lost              bool // events were dropped here, or the recording is damaged
}

// Activity divides the range of f into equal buckets. Of f, only the times and hosts matter.
func (s *Session) Activity(f Filter, buckets int) []Bucket {
	a := activity{axis: s.axisOf(f, buckets)}
	a.cells = make([]Bucket, a.buckets)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.files {
		if !f.wantsHost(in) {
			continue
		}
		for i, seg := range in.segments {
			if i > 0 && in.damaged && (in.segments[i-1].end < seg.start || in.segments[i-1].times.To < seg.begin) {
				a.add(in, wire.Range{From: in.segments[i-1].times.To, To: seg.begin}, Bucket{Lost: true})
			}
			a.addSegment(seg)
		}
	}
	return a.cells
}

type activity struct {
	axis
	cells []Bucket
}

func (a *activity) addSegment(seg *segment) {
	in := seg.file
	from, to := in.origin+recorder.Time(seg.times.From), in.origin+recorder.Time(seg.times.To)+1
	first, last := a.cover(from, to)
	if first > last {
		return
	}
	a.add(in, seg.times, Bucket{Lost: seg.damaged})
	seconds, lost := seg.activity, slices.Collect(maps.Keys(seg.lostSeconds))
	if seconds == nil {
		// The index is read only when the segment's seconds are worth telling apart.
		idx, ok := index{}, first < last || from < a.from || to > a.to
		if ok {
			idx, ok = seg.loadIndex()
		}
		if !ok {
			a.add(in, seg.times, Bucket{Samples: float64(seg.samples), Launches: float64(seg.launches), Lost: seg.lost})
			return
		}
		seconds = idx.activity
		for _, loss := range idx.state.losses {
			lost = append(lost, in.secondOf(loss.Time))
		}
	}
	within := func(second int64) wire.Range {
		clamp := func(t int64) int64 { return min(max(t, seg.times.From), seg.times.To) }
		return wire.Range{From: clamp(second * int64(time.Second)), To: clamp((second+1)*int64(time.Second) - 1)}
	}
	for _, s := range seconds.Rows() {
		a.add(in, within(s.Second), Bucket{Samples: float64(s.Samples), Launches: float64(s.Launches)})
	}
	for _, second := range lost {
		a.add(in, within(second), Bucket{Lost: true})
	}
}

// add spreads b evenly over a range of a file's time.
func (a *activity) add(in *file, times wire.Range, b Bucket) {
	from, to := in.origin+recorder.Time(times.From), in.origin+recorder.Time(times.To)+1
	left, right := a.position(from), a.position(to)
	first, last := a.cover(from, to)
	for i := first; i <= last; i++ {
		share := 1.0
		if right > left {
			share = max(0, min(right, float64(i+1))-max(left, float64(i))) / (right - left)
		}
		cell := &a.cells[i]
		cell.Samples += share * b.Samples
		cell.Launches += share * b.Launches
		cell.Lost = cell.Lost || b.Lost
	}
}
