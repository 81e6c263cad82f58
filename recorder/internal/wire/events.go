package wire

import (
	"cmp"
	"slices"
)

// Samples and launches are most of a recording, so each is stored as its difference from what its lane predicts.

// A Sample is a thread found running.
type Sample struct {
	Time        int64  // microseconds since the session's start
	Period      int64  // nanoseconds
	More        uint64 // further samples that are the same
	Lane, Stack uint32
}

// PutSamples adds samples, which it sorts, to the chunk that e is building.
func PutSamples(e *Encoder, samples []Sample) {
	slices.SortFunc(samples, func(a, b Sample) int {
		if a.Lane != b.Lane {
			return cmp.Compare(a.Lane, b.Lane)
		}
		return cmp.Compare(a.Time, b.Time)
	})
	values := e.table(TableSamples, len(samples))
	put := func(id int, transform func([]uint64), value func(*Sample) uint64) {
		for i := range samples {
			values[i] = value(&samples[i])
		}
		if transform != nil {
			transform(values)
		}
		e.numbers(id, values)
	}
	var clock sampleClock
	put(1, nil, func(s *Sample) uint64 { return uint64(s.Lane) })
	put(2, nil, func(s *Sample) uint64 { return uint64(s.Period) })
	put(3, nil, func(s *Sample) uint64 {
		late := s.Time - clock.predict(s)
		clock.saw(s)
		return zigzag(late)
	})
	put(4, applyFresh, func(s *Sample) uint64 { return uint64(s.Stack) })
	put(5, nil, func(s *Sample) uint64 { return s.More })
}

// GetSamples returns the samples of the chunk that d is reading, reusing buf.
func GetSamples(d *Decoder, buf []Sample) []Sample {
	t := findTable[Sample](d, TableSamples)
	samples := slices.Grow(buf[:0], t.rows)[:t.rows]
	for i, v := range d.numbers(t, 1) {
		samples[i].Lane = uint32(v)
	}
	for i, v := range d.numbers(t, 2) {
		samples[i].Period = int64(v)
	}
	var clock sampleClock
	for i, v := range d.numbers(t, 3) {
		s := &samples[i]
		s.Time = clock.predict(s) + unzigzag(v)
		clock.saw(s)
	}
	stacks := d.numbers(t, 4)
	undoFresh(stacks)
	for i, v := range stacks {
		samples[i].Stack = uint32(v)
	}
	for i, v := range d.numbers(t, 5) {
		samples[i].More = v
	}
	if d.failed {
		return samples[:0]
	}
	return samples
}

// A sampleClock expects a sample one period after its lane's last, and a lane to start with the previous lane.
type sampleClock struct {
	lane        uint32
	first, last int64
}

func (c *sampleClock) predict(s *Sample) int64 {
	if s.Lane != c.lane {
		return c.first
	}
	return c.last + s.Period/1000
}

func (c *sampleClock) saw(s *Sample) {
	if c.last = s.Time; s.Lane != c.lane {
		c.lane, c.first = s.Lane, s.Time
	}
}

// UnitWeight is the stored weight of a launch that stands for itself.
const UnitWeight = 1 << 10

// batchGrain is the unit in which the length of a batch is stored.
const batchGrain = 8 * millisecond

// LaunchFlags say which times of a launch are known.
type LaunchFlags uint8

// The flags of a launch.
const (
	HasCall LaunchFlags = 1 << iota
	HasReady
	HasRun
	InGraph
	Batch
	Batched
)

// A Launch is a piece of GPU work. Times are nanoseconds since the session's start.
type Launch struct {
	At                      int64 // the call's entry, if that is known
	Exit, Ready, Start, End int64
	Seq, Bytes              uint64
	Weight, StackWeight     uint32 // in units of 1/UnitWeight
	Lane, Work, Stack       uint32
	Flags                   LaunchFlags
}

// Calls returns how many launches l records: one, unless it is a batch.
func (l *Launch) Calls() int64 {
	if l.Flags&Batch != 0 {
		return int64(l.Weight / UnitWeight)
	}
	return 1
}

// CallTimes returns when the calls that l records began.
func (l *Launch) CallTimes() Range {
	if l.Flags&(Batch|HasReady) == Batch|HasReady {
		return Range{From: l.At, To: max(l.At, l.Ready)}
	}
	return Range{From: l.At, To: l.At}
}

// launchHistory is the last launch of each lane, in few enough slots to need no map. Lanes that share a slot only
// predict each other badly.
type launchHistory [64]struct {
	at, exit, end int64
	seq           uint64
}

// subtract replaces the times of l by their differences from what came before, and unknown times by 0.
func (h *launchHistory) subtract(l *Launch) {
	last, was := &h[l.Lane%uint32(len(h))], *l
	l.Seq -= last.seq
	l.At -= last.at
	l.Exit, l.Ready, l.Start, l.End = 0, 0, 0, 0
	earliest := was.At
	if l.Flags&HasCall != 0 {
		if l.Exit = was.Exit - was.At; l.At == 0 { // the nodes of a graph share a call
			l.Exit = was.Exit - last.exit
		}
		last.exit, earliest = was.Exit, was.Exit
	}
	if l.Flags&(Batch|HasReady) == Batch|HasReady {
		l.Ready = (was.Ready - was.At) / batchGrain
	} else if l.Flags&HasReady != 0 {
		l.Ready = was.Ready - last.end
	}
	if l.Flags&HasRun != 0 {
		if l.Flags&HasCall != 0 {
			earliest = max(earliest, last.end)
		}
		l.Start, l.End = was.Start-earliest, was.End-was.Start
		last.end = was.End
	}
	last.at, last.seq = was.At, was.Seq
}

// add undoes subtract.
func (h *launchHistory) add(l *Launch) {
	last, sameCall := &h[l.Lane%uint32(len(h))], l.At == 0
	l.Seq += last.seq
	l.At += last.at
	earliest := l.At
	if l.Flags&HasCall != 0 {
		if sameCall {
			l.Exit += last.exit
		} else {
			l.Exit += l.At
		}
		last.exit, earliest = l.Exit, max(l.Exit, last.end)
	}
	if l.Flags&(Batch|HasReady) == Batch|HasReady {
		l.Ready = l.At + l.Ready*batchGrain
	} else if l.Flags&HasReady != 0 {
		l.Ready += last.end
	}
	if l.Flags&HasRun != 0 {
		l.Start += earliest
		l.End += l.Start
		last.end = l.End
	}
	last.at, last.seq = l.At, l.Seq
}

// The id of a column is its position, from 1.
var launchColumns = []struct {
	get func(*Launch) uint64
	set func(*Launch, uint64)
}{
	{func(l *Launch) uint64 { return uint64(l.Lane) }, func(l *Launch, v uint64) { l.Lane = uint32(v) }},
	{func(l *Launch) uint64 { return uint64(l.Work) }, func(l *Launch, v uint64) { l.Work = uint32(v) }},
	{func(l *Launch) uint64 { return uint64(l.Flags) }, func(l *Launch, v uint64) { l.Flags = LaunchFlags(v) }},
	{func(l *Launch) uint64 { return zigzag(int64(l.Seq)) }, func(l *Launch, v uint64) { l.Seq = uint64(unzigzag(v)) }},
	{func(l *Launch) uint64 { return zigzag(l.At) }, func(l *Launch, v uint64) { l.At = unzigzag(v) }},
	{func(l *Launch) uint64 { return uint64(l.Exit) }, func(l *Launch, v uint64) { l.Exit = int64(v) }},
	{func(l *Launch) uint64 { return zigzag(l.Ready) }, func(l *Launch, v uint64) { l.Ready = unzigzag(v) }},
	{func(l *Launch) uint64 { return zigzag(l.Start) }, func(l *Launch, v uint64) { l.Start = unzigzag(v) }},
	{func(l *Launch) uint64 { return uint64(l.End) }, func(l *Launch, v uint64) { l.End = int64(v) }},
	{func(l *Launch) uint64 { return l.Bytes }, func(l *Launch, v uint64) { l.Bytes = v }},
	{func(l *Launch) uint64 { return uint64(l.Weight) }, func(l *Launch, v uint64) { l.Weight = uint32(v) }},
	{func(l *Launch) uint64 { return uint64(l.Stack) }, func(l *Launch, v uint64) { l.Stack = uint32(v) }},
	{func(l *Launch) uint64 { return uint64(l.StackWeight) }, func(l *Launch, v uint64) { l.StackWeight = uint32(v) }},
}

// PutLaunches adds launches, which it overwrites, to the chunk that e is building.
func PutLaunches(e *Encoder, launches []Launch) {
	if len(launches) == 0 {
		return
	}
	var history launchHistory
	for i := range launches {
		history.subtract(&launches[i])
	}
	values := e.table(TableLaunches, len(launches))
	for position, column := range launchColumns {
		for i := range launches {
			values[i] = column.get(&launches[i])
		}
		e.numbers(position+1, values)
	}
}

// GetLaunches returns the launches of the chunk that d is reading, reusing buf.
func GetLaunches(d *Decoder, buf []Launch) []Launch {
	t := findTable[Launch](d, TableLaunches)
	launches := slices.Grow(buf[:0], t.rows)[:t.rows]
	clear(launches)
	for position, column := range launchColumns {
		if t.column(position+1).id == 0 {
			continue
		}
		for i, v := range d.numbers(t, position+1) {
			column.set(&launches[i], v)
		}
	}
	if d.failed {
		return launches[:0]
	}
	var history launchHistory
	for i := range launches {
		history.add(&launches[i])
	}
	return launches
}
