package recorder

import (
	"math"
	"slices"
	"time"

	"xtop/recorder/internal/wire"
)

// weightedRowWeight is what a row of wire.Weights weighs in memory, in bytes.
const weightedRowWeight = 64

func wholeMicroseconds(d time.Duration) uint64 {
	return natural(d.Round(time.Microsecond) / time.Microsecond)
}

func (d *dictionary) actor(a Actor) uint32 {
	if a == (Actor{}) {
		return 0
	}
	return internRow(d, d.actors, &d.fresh.actors, a, len(a.Name))
}

func (s *segment) optionalStack(stack Stack) uint32 {
	if len(stack.Frames) == 0 {
		return 0
	}
	return s.stack(stack)
}

func (s *segment) addWait(e *Wait, at Time, lane uint32) {
	row := wire.Wait{
		Lane: lane, Time: s.microseconds(at), Blocked: wholeMicroseconds(e.Blocked), Runnable: wholeMicroseconds(e.Runnable),
		Stack: s.optionalStack(e.Stack), Reason: uint8(e.Reason), Throttled: e.Throttled,
		Waker: s.actor(e.Waker), Holder: s.actor(e.Holder), Weight: uint32(min(max(0, e.Weight), math.MaxInt32)),
	}
	s.times.Join(row.Times())
	s.weights.Waits = append(s.weights.Waits, row)
}

func (s *segment) addThreadTimes(e *ThreadTimes, at Time, lane uint32) {
	row := wire.ThreadTimes{
		Lane: lane, Time: s.microseconds(at), Length: wholeMicroseconds(e.Running + e.Runnable + e.Throttled + e.Blocked),
		Running: wholeMicroseconds(e.Running), Runnable: wholeMicroseconds(e.Runnable), Throttled: wholeMicroseconds(e.Throttled),
		Switches:        natural(e.Switches),
		UnlistedBlocked: wholeMicroseconds(e.UnlistedBlocked), UnlistedRunnable: wholeMicroseconds(e.UnlistedRunnable),
	}
	s.times.Join(row.Times())
	s.weights.Threads = append(s.weights.Threads, row)
}

func (s *segment) addAmount(e *Amount, at Time, lane uint32) {
	s.weights.Amounts = append(s.weights.Amounts, wire.Amount{
		Lane: lane, Time: s.microseconds(at), Kind: uint8(e.Kind), Value: natural(e.Value), Sampled: e.Sampled,
		Stack: s.optionalStack(e.Stack),
	})
}

// appendWeights appends chunks with at most chunkRows rows in each table, and the summaries that fall due.
func (o *output) appendWeights(rows wire.Weights) {
	for rows.Rows() > 0 {
		part := wire.Weights{Waits: cutRows(&rows.Waits), Threads: cutRows(&rows.Threads), Amounts: cutRows(&rows.Amounts)}
		times := part.Times()
		o.weights.Add(&part, times)
		wire.Put(&o.encoder, wire.TableRange, []wire.Range{times})
		part.Put(&o.encoder)
		if o.buf = o.encoder.AppendChunk(o.buf, wire.KindWeights, times); o.flight == nil {
			o.buf = o.weights.Append(o.buf, &o.encoder, false)
		}
	}
}

func cutRows[T any](rows *[]T) (first []T) {
	n := min(len(*rows), chunkRows)
	first, *rows = slices.Clip((*rows)[:n]), (*rows)[n:]
	return first
}
