package recorder

import (
	"time"

	"xtop/recorder/internal/wire"
)

// callRows are the rows of one chunk of timed operations.
type callRows struct {
	calls   []wire.Calls
	buckets []wire.CallBucket
	errors  []wire.CallError
	slow    []wire.SlowCall
	output  []wire.Output
	weight  int // roughly their bytes in memory
}

// What the rows weigh in memory, in bytes.
const (
	callWeight   = 64
	bucketWeight = 16
)

// maxErrnos is more than Linux has.
const maxErrnos = 256

func (d *dictionary) operation(o Operation) uint32 {
	row := wire.Operation{Kind: uint8(o.Kind), Name: o.Name, Detail: o.Detail}
	return internRow(d, d.operations, &d.fresh.operations, row, len(o.Name)+len(o.Detail))
}

func natural[T ~int64](v T) uint64 { return uint64(max(0, v)) }

func (s *segment) addCalls(e *Calls, at Time, lane uint32) {
	rows := &s.calls
	row := wire.Calls{
		Time: s.microseconds(at), Lane: lane, Operation: s.operation(e.Operation), Estimated: e.Estimated,
		Count: natural(e.Count), Unreturned: natural(e.Unreturned), Bytes: natural(e.Bytes), Total: natural(e.Total),
	}
	next := 0
	for i, count := range e.Buckets[:min(len(e.Buckets), MaxBuckets)] {
		if count != 0 {
			rows.buckets, next = append(rows.buckets, wire.CallBucket{Gap: uint32(i - next), Count: count}), i+1
			row.Buckets++
		}
	}
	for _, failed := range e.Errors[:min(len(e.Errors), maxErrnos)] {
		if failed.Count > 0 {
			rows.errors = append(rows.errors, wire.CallError{Errno: failed.Errno, Count: uint64(failed.Count)})
			row.Errors++
		}
	}
	rows.calls = append(rows.calls, row)
	rows.weight += callWeight + bucketWeight*int(row.Buckets+row.Errors)
}

func (s *segment) addSlowCall(e *SlowCall, at Time, lane uint32) {
	row := wire.SlowCall{
		Time: s.microseconds(at), Lane: lane, Operation: s.operation(e.Operation),
		Duration: natural(e.Duration), Errno: e.Errno, Note: e.Note,
	}
	if len(e.Stack.Frames) > 0 {
		row.Stack = s.stack(e.Stack)
	}
	s.calls.slow = append(s.calls.slow, row)
	s.calls.weight += callWeight + len(e.Note)
}

func (s *segment) addOutput(e *Output, at Time, lane uint32) {
	row := wire.Output{Time: s.microseconds(at), Lane: lane, Kind: uint8(e.Kind), Source: e.Source, Text: e.Text}
	s.calls.output = append(s.calls.output, row)
	s.calls.weight += callWeight + len(e.Source) + len(e.Text)
}

// appendChunk appends nothing if there are no rows.
func (r *callRows) appendChunk(b []byte, e *wire.Encoder) []byte {
	if r.weight == 0 {
		return b
	}
	times := wire.EmptyRange()
	for i := range r.calls {
		times.Add(r.calls[i].Time * int64(time.Microsecond))
	}
	for i := range r.slow {
		times.Add(r.slow[i].Time * int64(time.Microsecond))
	}
	for i := range r.output {
		times.Add(r.output[i].Time * int64(time.Microsecond))
	}
	wire.Put(e, wire.TableRange, []wire.Range{times})
	wire.Put(e, wire.TableCalls, r.calls)
	wire.Put(e, wire.TableCallBuckets, r.buckets)
	wire.Put(e, wire.TableCallErrors, r.errors)
	wire.Put(e, wire.TableSlowCalls, r.slow)
	wire.Put(e, wire.TableOutput, r.output)
	return e.AppendChunk(b, wire.KindCalls, times)
}
