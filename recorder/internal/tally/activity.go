package tally

import (
	"maps"
	"slices"
	"time"

	"xtop/recorder/internal/wire"
)

// Activity counts events by the second, and knows their range.
type Activity struct {
	Times   wire.Range
	seconds map[int64]*wire.Activity
	last    *wire.Activity
}

// NewActivity returns an empty Activity.
func NewActivity() *Activity {
	return &Activity{Times: wire.EmptyRange(), seconds: map[int64]*wire.Activity{}}
}

func (a *Activity) second(second int64) *wire.Activity {
	if a.last == nil || a.last.Second != second {
		if a.last = a.seconds[second]; a.last == nil {
			a.last = &wire.Activity{Second: second}
			a.seconds[second] = a.last
		}
	}
	return a.last
}

func (a *Activity) at(t int64) *wire.Activity {
	a.Times.Add(t)
	return a.second(wire.FloorDiv(t, int64(time.Second)))
}

// AddSamples counts samples.
func (a *Activity) AddSamples(samples []wire.Sample) {
	for i := range samples {
		a.at(samples[i].Time * int64(time.Microsecond)).Samples += 1 + samples[i].More
	}
}

// AddLaunches counts launches.
func (a *Activity) AddLaunches(launches []wire.Launch) {
	for i := range launches {
		a.at(launches[i].At).Launches += uint64(launches[i].Calls())
		a.Times.Join(launches[i].CallTimes())
	}
}

// Join adds other to a.
func (a *Activity) Join(other *Activity) {
	a.Times.Join(other.Times)
	for _, row := range other.seconds {
		a.add(row)
	}
}

func (a *Activity) add(row *wire.Activity) {
	sum := a.second(row.Second)
	sum.Samples += row.Samples
	sum.Launches += row.Launches
}

// Rows returns the seconds with events, in order.
func (a *Activity) Rows() []wire.Activity {
	rows := make([]wire.Activity, 0, len(a.seconds))
	for _, second := range slices.Sorted(maps.Keys(a.seconds)) {
		rows = append(rows, *a.seconds[second])
	}
	return rows
}

// Totals returns the number of events.
func (a *Activity) Totals() (samples, launches int64) {
	for _, row := range a.seconds {
		samples, launches = samples+int64(row.Samples), launches+int64(row.Launches)
	}
	return samples, launches
}

// Put adds a to the chunk that e is building.
func (a *Activity) Put(e *wire.Encoder) {
	wire.Put(e, wire.TableRange, []wire.Range{a.Times})
	wire.Put(e, wire.TableActivity, a.Rows())
}

// GetActivity returns the Activity of the chunk that d is reading, and whether it has one.
func GetActivity(d *wire.Decoder) (*Activity, bool) {
	a, times := NewActivity(), wire.Get[wire.Range](d, wire.TableRange)
	if len(times) == 0 {
		return a, false
	}
	a.Times = times[0]
	for _, row := range wire.Get[wire.Activity](d, wire.TableActivity) {
		a.add(&row)
	}
	return a, true
}
