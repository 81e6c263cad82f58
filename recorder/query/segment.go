package query

import (
	"errors"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/tally"
	"xtop/recorder/internal/wire"
)

// A segment is what stays in memory of each one. Its contents are read when a query needs them.
type segment struct {
	file      *file
	begin     int64 // its nominal start in time
	start     int64
	body, end int64 // the offsets of its chunks, as far as they have been seen
	index     int64 // the offset of its index, or 0

	times             wire.Range
	samples, launches int64
	activity          *tally.Activity // only without an index
	lostSeconds       map[int64]bool  // likewise
	lost              bool
	finished, damaged bool

	contents *contents
}

// An index is what opening needs of a whole segment.
type index struct {
	activity *tally.Activity
	state    stateEvents
}

func (seg *segment) loadIndex() (idx index, ok bool) {
	c, err := seg.file.chunkAt(seg.index)
	if seg.index < seg.body || err != nil || c.Kind != wire.KindIndex || c.end() > seg.end {
		return idx, false
	}
	err = seg.file.decode(c, func(d *wire.Decoder) {
		idx.activity, ok = tally.GetActivity(d)
		idx.state = getState(d)
	})
	return idx, ok && err == nil
}

func (seg *segment) readIndex() bool {
	idx, ok := seg.loadIndex()
	if !ok {
		return false
	}
	seg.count(idx.activity)
	seg.lost = len(idx.state.losses) > 0
	seg.file.state.apply(idx.state)
	return true
}

// scan reads on through a segment that has no index, up to limit or the start of the next one.
func (seg *segment) scan(limit int64) {
	f := seg.file
	for seg.end < limit {
		c, err := f.chunkAt(seg.end)
		if errors.Is(err, errPreamble) {
			if _, _, err = f.beginAt(seg.end); err == nil {
				return
			}
		}
		if errors.Is(err, wire.ErrShort) && limit == f.size {
			return
		}
		if err == nil && c.end() > limit {
			err = wire.ErrDamaged
		}
		if !seg.check(err) {
			return
		}
		seg.check(seg.scanChunk(c))
		seg.end = c.end()
	}
}

// check reports whether err is nil, and notes damage.
func (seg *segment) check(err error) bool {
	if err != nil && !errors.Is(err, recorder.ErrTrimmed) {
		seg.damaged, seg.file.damaged = true, true
	}
	return err == nil
}

func (seg *segment) scanChunk(c chunk) error {
	f := seg.file
	switch c.Kind {
	case wire.KindContext:
		return f.decode(c, seg.scanContext)
	case wire.KindSamples, wire.KindLaunches:
		return f.decode(c, seg.scanEvents)
	case wire.KindCalls, wire.KindSpans, wire.KindCollectives, wire.KindHeat, wire.KindWeights, wire.KindWarpLaunch:
		return f.decode(c, func(d *wire.Decoder) {
			for _, times := range wire.Get[wire.Range](d, wire.TableRange) {
				seg.times.Join(times)
			}
		})
	case wire.KindIndex:
		seg.index = c.at
	case wire.KindEnd:
		return f.decode(c, func(d *wire.Decoder) {
			for _, end := range wire.Get[wire.Range](d, wire.TableRange) {
				seg.times.To, seg.finished = max(seg.times.To, end.To-1), true
			}
		})
	}
	return nil
}

func (seg *segment) scanContext(d *wire.Decoder) {
	events, readings := getState(d), wire.Get[wire.Reading](d, wire.TableReadings)
	if d.Failed() {
		return
	}
	for _, r := range readings {
		seg.times.Add(r.Time * int64(time.Microsecond))
	}
	for _, loss := range events.losses {
		seg.lost, seg.lostSeconds[seg.file.secondOf(loss.Time)] = true, true
	}
	seg.file.state.apply(events)
}

func (seg *segment) scanEvents(d *wire.Decoder) {
	activity, stated := tally.GetActivity(d)
	if !stated {
		activity.AddSamples(wire.GetSamples(d, seg.file.samples))
		activity.AddLaunches(wire.GetLaunches(d, seg.file.launches))
	}
	if !d.Failed() {
		seg.count(activity)
		seg.activity.Join(activity)
	}
}

func (seg *segment) count(activity *tally.Activity) {
	samples, launches := activity.Totals()
	seg.samples += samples
	seg.launches += launches
	seg.times.Join(activity.Times)
}
