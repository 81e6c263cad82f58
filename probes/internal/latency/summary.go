package latency

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
)

const (
	// maxRows is how many rows of an interval keep their pid. A build starts hundreds of processes in one.
	maxRows     = 128
	casesPerRow = 2
)

// A Describer names what a program counted. object is empty if there is none.
type Describer func(op uint16, request uint32, object string) recorder.Operation

// A Summary turns cells and slow cases into events, an interval at a time.
type Summary struct {
	Describe Describer
	Sink     recorder.Sink

	details details
	cells   []namedCell
	cases   []slowCase
}

type kind struct {
	op      uint16
	request uint32
}

func (k Key) kind() kind { return kind{k.Op, k.Request} }

type namedCell struct {
	Key
	Cell
	object    string
	standsFor int64 // of a count that the kernel has kept, or 0
}

type slowCase struct {
	recorder.SlowCall
	kind   kind
	object string
}

// Add counts a cell in the current interval.
func (s *Summary) Add(key Key, object string, cell Cell) {
	s.cells = append(s.cells, namedCell{Key: key, Cell: cell, object: object})
}

// AddCase keeps a slow case, and its frames. Its operation and errno are taken from key.
func (s *Summary) AddCase(key Key, object string, c recorder.SlowCall) {
	c.Errno = int(key.Errno)
	s.cases = append(s.cases, slowCase{c, key.kind(), object})
}

// Flush ends an interval. Each case that was counted stands for scale cases.
func (s *Summary) Flush(end recorder.Time, scale float64) {
	s.details.renew(end)
	shown := s.shownNames()
	operation := func(k kind, object string) recorder.Operation {
		o := s.Describe(k.op, k.request, shown[k][object])
		o.Detail = s.details.admit(o.Detail)
		return o
	}
	for _, calls := range s.rows(operation, scale) {
		calls.Time = end
		s.Sink.Emit(calls)
	}
	s.cells = s.cells[:0]

	slices.SortStableFunc(s.cases, func(a, b slowCase) int { return cmp.Compare(b.Duration, a.Duration) })
	emitted := map[recorder.Operation]int{}
	s.cases = slices.DeleteFunc(s.cases, func(c slowCase) bool {
		if c.Time > end {
			return false
		}
		name, counted := shown[c.kind][c.object]
		if c.Operation = operation(c.kind, c.object); !counted || name != c.object {
			c.Note = strings.TrimSpace(c.object + " " + c.Note)
		}
		if emitted[c.Operation]++; emitted[c.Operation] <= casesPerRow {
			s.Sink.Emit(&c.SlowCall)
		}
		return true
	})
}

func (s *Summary) shownNames() map[kind]map[string]string {
	objects := map[kind]map[string]weight{}
	for _, c := range s.cells {
		if objects[c.kind()] == nil {
			objects[c.kind()] = map[string]weight{}
		}
		objects[c.kind()][c.object] = objects[c.kind()][c.object].plus(weight{c.Total, c.Count})
	}
	shown := map[kind]map[string]string{}
	for k := range objects {
		shown[k] = s.details.fold(objects[k])
	}
	return shown
}

type rowKey struct {
	recorder.Operation
	pid             uint32
	scaled, matched bool // by the window's length, or to the kernel's count
}

func (s *Summary) rows(operation func(kind, string) recorder.Operation, scale float64) []*recorder.Calls {
	cells, weights := map[rowKey][]namedCell{}, map[rowKey]weight{}
	type named struct {
		kind   kind
		object string
	}
	operations := map[named]recorder.Operation{}
	for _, c := range s.cells {
		o, known := operations[named{c.kind(), c.object}]
		if !known {
			o = operation(c.kind(), c.object)
			operations[named{c.kind(), c.object}] = o
		}
		key := rowKey{o, c.PID, scale > 1 && c.Whole == 0 && c.standsFor == 0, c.standsFor > 0}
		cells[key], weights[key] = append(cells[key], c), weights[key].plus(weight{c.Total, c.Count})
	}
	keys := slices.SortedFunc(maps.Keys(cells), func(a, b rowKey) int { return weights[b].compare(weights[a]) })
	var rows []*recorder.Calls
	byKey := map[rowKey]*recorder.Calls{}
	for i, key := range keys {
		into := key
		if i >= maxRows {
			into.pid = 0
		}
		if byKey[into] == nil {
			byKey[into] = &recorder.Calls{Operation: key.Operation, PID: int(into.pid), Estimated: key.scaled || key.matched}
			rows = append(rows, byKey[into])
		}
		for _, c := range cells[key] {
			addCell(byKey[into], c)
		}
	}
	for key, calls := range byKey {
		if key.scaled {
			scaleUp(calls, scale)
		}
	}
	// In a steady order they compress better.
	slices.SortFunc(rows, func(a, b *recorder.Calls) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Detail, b.Detail))
	})
	return rows
}

func addCell(calls *recorder.Calls, c namedCell) {
	calls.Count += cmp.Or(c.standsFor, c.Count)
	calls.Total += c.Total
	calls.Bytes += c.Bytes
	if bucket := int(c.Bucket); bucket < recorder.MaxBuckets {
		calls.Buckets = append(calls.Buckets, make([]uint64, max(0, bucket+1-len(calls.Buckets)))...)
		calls.Buckets[bucket] += uint64(c.Count)
	}
	if c.Errno == 0 {
		return
	}
	i := slices.IndexFunc(calls.Errors, func(e recorder.ErrorCount) bool { return e.Errno == int(c.Errno) })
	if i < 0 {
		i, calls.Errors = len(calls.Errors), append(calls.Errors, recorder.ErrorCount{Errno: int(c.Errno)})
	}
	calls.Errors[i].Count += c.Count
}

// scaleUp leaves the buckets as they were measured: they are a sample of the count.
func scaleUp(calls *recorder.Calls, scale float64) {
	times := func(n int64) int64 { return int64(math.Round(float64(n) * scale)) }
	calls.Count, calls.Bytes, calls.Total = times(calls.Count), times(calls.Bytes), time.Duration(times(int64(calls.Total)))
	for i := range calls.Errors {
		calls.Errors[i].Count = times(calls.Errors[i].Count)
	}
}
