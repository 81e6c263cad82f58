package recorder

import (
	"math"
	"time"

	"xtop/recorder/internal/wire"
)

// A segment turns events into rows that refer to its own dictionary. The Writer's mutex guards it.
type segment struct {
	origin   Time       // the session's start
	start    int64      // the segment's, since origin
	times    wire.Range // of its samples, launches and readings
	restates bool       // it is not the first, so it repeats state

	dictionary
	values map[uint32]int64 // the last of each gauge
	lastAt int64            // of the last launch that had a time

	state    stateEvents // since the last batch
	samples  []wire.Sample
	launches []wire.Launch
	readings []wire.Reading
	calls    callRows
	weights  wire.Weights
	spans    []spanRows
	heats    []wire.Heats

	collectives wire.Collectives
	spansWeight int
	heatsWeight int
	levels      map[track][]Time // when each is free again
	warps       []byte           // whole chunks
}

// A batch is what a segment has gathered between two writes.
type batch struct {
	entries  entries
	state    stateEvents
	samples  []wire.Sample
	launches []wire.Launch
	readings []wire.Reading
	calls    callRows
	weights  wire.Weights
	spans    []spanRows
	heats    []wire.Heats
	warps    []byte

	collectives wire.Collectives
}

// What events weigh in memory, in bytes.
const (
	sampleWeight = 32
	launchWeight = 80
	stateWeight  = 160
)

func newSegment(origin Time, start int64) *segment {
	return &segment{
		origin: origin, start: start, times: wire.Range{From: start, To: start}, lastAt: start,
		dictionary: newDictionary(), values: map[uint32]int64{}, levels: map[track][]Time{},
	}
}

// pending returns roughly the bytes that the next batch holds.
func (s *segment) pending() int {
	return s.fresh.weight + s.state.weight + s.calls.weight + sampleWeight*(len(s.samples)+len(s.readings)) + launchWeight*len(s.launches) +
		weightedRowWeight*s.weights.Rows() + s.spansWeight + s.heatsWeight + len(s.warps) +
		collectiveWeight*(len(s.collectives.Rows)+len(s.collectives.Standstills))
}

// take returns the batch so far, and gathers the next in the memory of spare.
func (s *segment) take(spare batch) batch {
	b := batch{entries: s.fresh, state: s.state, samples: s.samples, launches: s.launches, readings: s.readings}
	s.fresh, s.state, s.readings = entries{}, stateEvents{}, nil
	b.warps, s.warps = s.warps, nil
	b.calls, s.calls = s.calls, callRows{}
	b.spans, s.spans, s.spansWeight = s.spans, nil, 0
	b.collectives, s.collectives = s.collectives, wire.Collectives{}
	b.heats, s.heats, s.heatsWeight = s.heats, nil, 0
	b.weights, s.weights = s.weights, wire.Weights{}
	s.samples, s.launches = reuse(spare.samples), reuse(spare.launches)
	return b
}

// reuse empties rows, unless a burst has made it too large to keep.
func reuse[T any](rows []T) []T {
	if cap(rows) > 4*chunkRows {
		return nil
	}
	return rows[:0]
}

func (s *segment) microseconds(t Time) int64 {
	us := wire.FloorDiv(int64(t-s.origin), int64(time.Microsecond))
	s.times.Add(us * int64(time.Microsecond))
	return us
}

func (s *segment) addSample(e *Sample, at Time, lane uint32) {
	stack := e.Stack
	if len(stack.Frames) == 0 && stack.Cut == Complete {
		stack.Cut = CutUnknownCode
	}
	s.samples = append(s.samples, wire.Sample{
		Time: s.microseconds(at), Period: int64(max(0, e.Period)), More: uint64(max(1, e.Count) - 1),
		Lane: lane, Stack: s.stack(stack),
	})
}

func (s *segment) addLaunch(e *Launch, lane uint32) {
	l := wire.Launch{
		Seq: e.Seq, Bytes: e.Bytes, Weight: storedWeight(e.Weight),
		Lane: lane, Work: s.work(wire.Work{Kind: uint8(e.Kind), Name: e.Name}),
	}
	if e.InGraph {
		l.Flags |= wire.InGraph
	}
	if e.Batch {
		l.Flags |= wire.Batch
	} else if e.Batched && l.Weight > wire.UnitWeight {
		l.Flags |= wire.Batched
	}
	if e.Ready != 0 {
		l.Flags |= wire.HasReady
		l.Ready = int64(e.Ready - s.origin)
	}
	if e.Start != 0 && e.End >= e.Start {
		l.Flags |= wire.HasRun
		l.Start, l.End = int64(e.Start-s.origin), int64(e.End-s.origin)
		s.lastAt = l.Start
	}
	if e.Entry != 0 {
		l.Flags |= wire.HasCall
		l.Exit = int64(max(e.Entry, e.Exit) - s.origin)
		s.lastAt = int64(e.Entry - s.origin)
	}
	// A launch without any time goes beside its predecessor, where it moves no axis.
	l.At = s.lastAt
	s.times.Add(l.At)
	if len(e.Stack.Frames) > 0 {
		l.Stack, l.StackWeight = s.stack(e.Stack), storedWeight(e.StackWeight)
	}
	s.launches = append(s.launches, l)
}

// storedWeight takes a weight that makes no sense for 1.
func storedWeight(w float32) uint32 {
	if w > 0 {
		return uint32(min(max(float64(w)*wire.UnitWeight+0.5, 1), math.MaxUint32))
	}
	return wire.UnitWeight
}

func (s *segment) addReading(e *Reading, at Time) {
	gauge := s.gauge(wire.Gauge{Metric: string(e.Metric), GPU: e.GPU, PID: e.PID})
	s.readings = append(s.readings, wire.Reading{Time: s.microseconds(at), Gauge: gauge, Step: e.Value - s.values[gauge]})
	s.values[gauge] = e.Value
}
