package tally

import "xtop/recorder/internal/wire"

// The stages of a launch whose durations are tallied. Recordings store these values.
const (
	API = iota
	Wait
	Behind
	Delay
	Run
	Stages
)

// Counts are the plain sums of a Site, and its row in a summary.
type Counts struct {
	Lane     uint32 `col:"1"`
	Work     uint32 `col:"2,delta"`
	Records  uint64 `col:"3"` // without batches
	Weight   uint64 `col:"4"`
	Weighted uint64 `col:"5"` // records whose part of Weight is an estimate
	Bytes    uint64 `col:"6"`
	Batches  uint64 `col:"7"` // their part of Weight
	StoodFor uint64 `col:"8"` // the launches in batches, as the weights of timed ones estimate them
}

// Merge adds the sums of other.
func (c *Counts) Merge(other Counts) {
	c.Records += other.Records
	c.Weight += other.Weight
	c.Weighted += other.Weighted
	c.Bytes += other.Bytes
	c.Batches += other.Batches
	c.StoodFor += other.StoodFor
}

// Count adds l, and returns the number of calls that it brings.
func (c *Counts) Count(l *wire.Launch) (weight uint32) {
	weight = l.Weight
	switch {
	case l.Flags&wire.Batch != 0:
		c.Weight += uint64(weight)
		c.Batches += uint64(weight)
		return weight
	case l.Flags&wire.Batched != 0 && weight > wire.UnitWeight:
		c.StoodFor += uint64(weight - wire.UnitWeight)
		weight = wire.UnitWeight
	case weight != wire.UnitWeight:
		c.Weighted++
	}
	c.Records++
	c.Weight += uint64(weight)
	c.Bytes += uint64(Scale(int64(l.Bytes), l.Weight))
	return weight
}

// DoWithoutBatches falls back on the weights of timed launches, if a filter has left no batch for them.
func (c *Counts) DoWithoutBatches() {
	if c.Batches == 0 && c.StoodFor > 0 {
		c.Weight, c.Weighted, c.StoodFor = c.Weight+c.StoodFor, c.Records, 0
	}
}

// Sampled reports whether some launches have no record of their own, which makes totals of runs estimates.
func (c *Counts) Sampled() bool { return c.Weighted > 0 || c.Batches > 0 || c.StoodFor > 0 }

// Correct scales a weighted total of runs or waits from the number of launches that the weights add up to, to the
// number that was counted.
func (c *Counts) Correct(total int64) int64 {
	estimated := float64(c.Weight) - float64(c.Batches) + float64(c.StoodFor)
	if c.Batches == c.StoodFor || estimated <= 0 {
		return total
	}
	return int64(min(float64(total)*float64(c.Weight)/estimated, 1<<62))
}

// A Site adds up launches.
type Site struct {
	Counts
	Stages [Stages]Histogram
	// Slowest holds the slowest launch, and the slowest that has a stack.
	Slowest [2]Slow
}

// Slow is a launch that holds a record.
type Slow struct {
	wire.Launch
	Known bool
	// Changed is set with Launch. A reader clears it once it has looked up the launch's ids.
	Changed bool
}

// Add counts l, and returns the number of cells by which its histograms grew.
func (s *Site) Add(l *wire.Launch) (cells int) {
	calls := s.Count(l)
	add := func(stage int, d int64) {
		cells += s.Stages[stage].add(max(0, d), l.Weight)
	}
	if l.Flags&(wire.HasCall|wire.InGraph) == wire.HasCall {
		cells += s.Stages[API].add(max(0, l.Exit-l.At), calls)
	}
	if l.Flags&wire.HasRun != 0 {
		add(Run, l.End-l.Start)
	}
	if l.Flags&(wire.HasCall|wire.HasRun) == wire.HasCall|wire.HasRun {
		wait := max(0, l.Start-l.Exit)
		add(Wait, wait)
		if l.Flags&wire.HasReady != 0 {
			delay := max(0, l.Start-max(l.Exit, l.Ready))
			add(Delay, delay)
			add(Behind, wait-delay)
		}
	}
	s.consider(l)
	return cells
}

// consider keeps l if it is the slowest yet.
func (s *Site) consider(l *wire.Launch) {
	if l.Flags&(wire.HasCall|wire.HasRun) == 0 {
		return
	}
	for i := range s.Slowest {
		if slow := &s.Slowest[i]; (i == 0 || l.Stack != 0) && (!slow.Known || slower(l, &slow.Launch)) {
			*slow = Slow{Launch: *l, Known: true, Changed: true}
		}
	}
}

// slower ranks any timed launch above an untimed one, and the earlier of two equals first.
func slower(a, b *wire.Launch) bool {
	if timed := a.Flags & wire.HasRun; timed != b.Flags&wire.HasRun {
		return timed != 0
	}
	x, y := a.Exit-a.At, b.Exit-b.At
	if a.Flags&wire.HasRun != 0 {
		x, y = a.End-a.At, b.End-b.At
	}
	return x > y || x == y && a.At < b.At
}

// A SiteStack adds up the launches of one lane and work that carry one stack.
type SiteStack struct {
	Lane    uint32 `col:"1"`
	Work    uint32 `col:"2"`
	Stack   uint32 `col:"3,delta"`
	Records uint64 `col:"4"`
	Weight  uint64 `col:"5"` // the sum of stack weights
	Run     uint64 `col:"6"` // the sum of run times, each scaled by its stack weight
}

// StackOf returns what l alone adds to its stack.
func StackOf(l *wire.Launch) SiteStack {
	return SiteStack{
		Lane: l.Lane, Work: l.Work, Stack: l.Stack,
		Records: 1, Weight: uint64(l.StackWeight), Run: uint64(Scale(RunOf(l), l.StackWeight)),
	}
}

// RunOf returns the time that l ran, or 0.
func RunOf(l *wire.Launch) int64 {
	if l.Flags&wire.HasRun == 0 {
		return 0
	}
	return max(0, l.End-l.Start)
}
