package query

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// Calls is the table of timed operations.
type Calls struct {
	Rows     []CallRow     // by kind, then by total time, largest first
	Duration time.Duration // of the range that the rows cover, for rates
}

// A CallRow adds up the cases of one operation.
type CallRow struct {
	recorder.Operation
	Count      int64
	Estimated  bool // Count was scaled up
	Unreturned int64
	Failed     int64
	Errors     []recorder.ErrorCount // most frequent first
	Bytes      int64

	// Time describes the durations. Its Records are the cases that were timed, and its Total stands for all of Count.
	// Percentiles are good to 4%.
	Time Distribution
	// Sampled says that only a share of the cases was timed.
	Sampled bool
	Slowest []SlowCall // slowest first

	// Details divide a row of the table by Operation.Detail, which the row itself has only if all cases share it.
	Details []CallRow
}

// A SlowCall is one of the slowest cases of an operation.
type SlowCall struct {
	recorder.SlowCall // without its Stack
	Host              string
	Callers           []recorder.Symbol // root first, without the interpreter's frames; empty without a stack
}

// Limits of what one query keeps.
const (
	maxOperations = 1 << 14
	// Of a row's slowest cases, those with a stack are worth more places.
	maxSlowWithStack, maxSlowWithout = 10, 3
)

// Calls adds up the selected operations. An interval counts where it ends. Intervals are not divided by thread, so a
// filter by thread keeps those of the thread's process, and narrows only the slowest cases.
func (s *Session) Calls(f Filter) Calls {
	overview := s.Overview()
	byProcess, known := f.byProcess(overview)
	sums := callSums{}
	s.visit(f, func(sel *selection) {
		if len(sel.callChunks) == 0 || !known {
			return
		}
		threads, processes := sel.wantedLanes(false), (&selection{contents: sel.contents, filter: byProcess}).wantedLanes(false)
		sel.eachCallChunk(func(d *wire.Decoder) {
			sums.addCalls(sel, processes, d)
			sums.addSlowCalls(sel, threads, d)
		})
	})
	from, to := overview.Span(f)
	return Calls{Rows: sums.rows(), Duration: to.Sub(from)}
}

// byProcess widens a filter by thread to the threads' processes, and reports false if none is known.
func (f Filter) byProcess(o Overview) (Filter, bool) {
	if len(f.TIDs) == 0 {
		return f, true
	}
	var pids []int
	for _, t := range o.Threads {
		if slices.Contains(f.TIDs, t.TID) && allows(f.PIDs, t.PID) {
			pids = append(pids, t.PID)
		}
	}
	f.PIDs, f.TIDs = pids, nil
	return f, len(pids) > 0
}

func (sel *selection) eachCallChunk(read func(*wire.Decoder)) {
	for _, c := range sel.callChunks {
		if sel.times.Overlaps(c.Times) {
			sel.check(sel.file.decode(c, read))
		}
	}
}

// has reports whether a row with a time in microseconds is selected.
func (sel *selection) has(wanted []bool, lane uint32, us int64) bool {
	return *entry(wanted, lane) && sel.times.Has(us*int64(time.Microsecond))
}

// A callSum is a CallRow in the making.
type callSum struct {
	row     CallRow
	untimed int64 // cases of which not even the total time is known
	errors  map[int]int64
	buckets buckets
}

// buckets hold the weights of recorder's histogram, from the first that has any.
type buckets struct {
	first   int
	weights []float64
}

func (b *buckets) add(bucket int, weight float64) {
	if len(b.weights) == 0 {
		b.first = bucket
	}
	if bucket < b.first {
		b.weights, b.first = slices.Insert(b.weights, 0, make([]float64, b.first-bucket)...), bucket
	}
	if missing := bucket - b.first + 1 - len(b.weights); missing > 0 {
		b.weights = append(b.weights, make([]float64, missing)...)
	}
	b.weights[bucket-b.first] += weight
}

// Cells yields a typical duration and the weight of each bucket that holds any, shortest first.
func (b *buckets) Cells() iter.Seq2[int64, float64] {
	return func(yield func(int64, float64) bool) {
		for i, weight := range b.weights {
			if weight > 0 && !yield(int64(recorder.BucketMiddle(b.first+i)), weight) {
				return
			}
		}
	}
}

func (b *buckets) quantile(q float64) (d time.Duration) {
	var left float64
	for _, weight := range b.weights {
		left += weight
	}
	left *= q * (1 - 1e-12) // so that rounding cannot push a share that ends with a bucket into the next
	for v, weight := range b.Cells() {
		if d, left = time.Duration(v), left-weight; left <= 0 {
			break
		}
	}
	return d
}

type callSums map[recorder.Operation]*callSum

func (sums callSums) of(op recorder.Operation) *callSum {
	if sums[op] == nil && len(sums) >= maxOperations {
		if op.Detail = "[others]"; sums[op] == nil && len(sums) >= 2*maxOperations {
			op = recorder.Operation{Kind: op.Kind, Name: "[others]"}
		}
	}
	if sums[op] == nil {
		sums[op] = &callSum{row: CallRow{Operation: op}, errors: map[int]int64{}}
	}
	return sums[op]
}

func take[T any](list *[]T, n uint32) []T {
	taken := (*list)[:min(uint64(n), uint64(len(*list)))]
	*list = (*list)[len(taken):]
	return taken
}

func (sums callSums) addCalls(sel *selection, wanted []bool, d *wire.Decoder) {
	rows := wire.Get[wire.Calls](d, wire.TableCalls)
	allBuckets, allErrors := wire.Get[wire.CallBucket](d, wire.TableCallBuckets), wire.Get[wire.CallError](d, wire.TableCallErrors)
	if d.Failed() {
		return
	}
	for _, r := range rows {
		own, errors := take(&allBuckets, r.Buckets), take(&allErrors, r.Errors)
		if sel.has(wanted, r.Lane, r.Time) {
			sums.of(*entry(sel.operations, r.Operation)).add(r, own, errors)
		}
	}
}

// add gives each timed case the weight of those that it stands for in its interval.
func (sum *callSum) add(r wire.Calls, own []wire.CallBucket, errors []wire.CallError) {
	row := &sum.row
	row.Count += int64(r.Count)
	row.Unreturned += int64(r.Unreturned)
	row.Bytes += int64(r.Bytes)
	row.Estimated = row.Estimated || r.Estimated
	for _, e := range errors {
		sum.errors[e.Errno] += int64(e.Count)
	}
	var timed uint64
	for _, b := range own {
		timed += b.Count
	}
	row.Time.Records += int64(timed)
	weight, at, total := max(1, float64(r.Count)/float64(max(timed, 1))), int64(-1), 0.0
	for _, b := range own {
		if at += int64(b.Gap) + 1; at < recorder.MaxBuckets {
			sum.buckets.add(int(at), weight*float64(b.Count))
			total += weight * float64(b.Count) * float64(recorder.BucketMiddle(int(at)))
		}
	}
	switch {
	case r.Total > 0:
		row.Time.Total += time.Duration(r.Total)
	case timed > 0:
		row.Time.Total += time.Duration(min(total, math.MaxInt64/2))
	case row.Kind == recorder.CallGC: // its total comes from polls, so that none in one interval is part of the estimate
	default:
		sum.untimed += int64(r.Count)
	}
}

func (sums callSums) addSlowCalls(sel *selection, wanted []bool, d *wire.Decoder) {
	for _, r := range wire.Get[wire.SlowCall](d, wire.TableSlowCalls) {
		if !sel.has(wanted, r.Lane, r.Time) {
			continue
		}
		op := *entry(sel.operations, r.Operation)
		row := &sums.of(op).row
		if !placesAmong(row.Slowest, time.Duration(r.Duration), r.Stack != 0) {
			continue
		}
		escape(&r.Note)
		lane := entry(sel.lanes, r.Lane)
		row.Slowest = slowest(append(row.Slowest, SlowCall{Host: sel.file.host, Callers: sel.callers(r.Stack), SlowCall: recorder.SlowCall{
			Operation: op, Time: sel.file.origin.Add(time.Duration(r.Time) * time.Microsecond), PID: lane.PID, TID: lane.TID,
			Duration: time.Duration(r.Duration), Errno: r.Errno, Note: r.Note,
		}}))
	}
}

// placesAmong reports whether a case would be among the slowest. Of equals, the latest stay.
func placesAmong(cases []SlowCall, d time.Duration, hasStack bool) bool {
	room := maxSlowWithout
	if hasStack {
		room = maxSlowWithStack
	}
	for i := range cases {
		if c := &cases[i]; c.Duration > d && (len(c.Callers) > 0) == hasStack {
			room--
		}
	}
	return room > 0
}

func slowest(cases []SlowCall) []SlowCall {
	slices.SortFunc(cases, func(a, b SlowCall) int {
		return cmp.Or(cmp.Compare(b.Duration, a.Duration), cmp.Compare(b.Time, a.Time), cmp.Compare(a.TID, b.TID))
	})
	room := map[bool]int{true: maxSlowWithStack, false: maxSlowWithout}
	return slices.DeleteFunc(cases, func(c SlowCall) bool {
		room[len(c.Callers) > 0]--
		return room[len(c.Callers) > 0] < 0
	})
}

func (sum *callSum) join(other *callSum) {
	row, more := &sum.row, &other.row
	row.Count += more.Count
	row.Unreturned += more.Unreturned
	row.Bytes += more.Bytes
	row.Estimated = row.Estimated || more.Estimated
	row.Time.Records += more.Time.Records
	row.Time.Total += more.Time.Total
	row.Slowest = slowest(append(row.Slowest, more.Slowest...))
	sum.untimed += other.untimed
	for errno, n := range other.errors {
		sum.errors[errno] += n
	}
	for i, weight := range other.buckets.weights {
		sum.buckets.add(other.buckets.first+i, weight)
	}
}

func (sum *callSum) finish() CallRow {
	row := sum.row
	for errno, n := range sum.errors {
		row.Errors = append(row.Errors, recorder.ErrorCount{Errno: errno, Count: n})
		row.Failed += n
	}
	slices.SortFunc(row.Errors, func(a, b recorder.ErrorCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Errno, b.Errno))
	})
	t, b := &row.Time, &sum.buckets
	row.Sampled = row.Kind == recorder.CallGC && t.Records < row.Count
	if !t.Known() || len(b.weights) == 0 {
		t.Records = 0
		return row
	}
	row.Sampled = t.Records < row.Count
	if others := row.Count - sum.untimed; sum.untimed > 0 && others > 0 {
		t.Total = time.Duration(float64(t.Total) * float64(row.Count) / float64(others))
	}
	t.histogram, t.Max = b, b.quantile(1)
	if len(row.Slowest) > 0 && recorder.Bucket(row.Slowest[0].Duration) >= recorder.Bucket(t.Max) {
		t.Max = row.Slowest[0].Duration
	}
	at := func(q float64) time.Duration { return min(b.quantile(q), t.Max) }
	t.Min, t.P50, t.P90, t.P99 = at(0), at(0.5), at(0.9), at(0.99)
	return row
}

// rows merges the operations that differ only in their detail.
func (sums callSums) rows() []CallRow {
	parts := map[recorder.Operation][]*callSum{}
	for op, sum := range sums {
		op.Detail = ""
		parts[op] = append(parts[op], sum)
	}
	var rows []CallRow
	for op, details := range parts {
		if len(details) == 1 {
			rows = append(rows, details[0].finish())
			continue
		}
		slices.SortFunc(details, func(a, b *callSum) int { return cmp.Compare(a.row.Detail, b.row.Detail) })
		whole := callSum{row: CallRow{Operation: op}, errors: map[int]int64{}}
		for _, detail := range details {
			whole.join(detail)
			whole.row.Details = append(whole.row.Details, detail.finish())
		}
		slices.SortFunc(whole.row.Details, compareCallRows)
		rows = append(rows, whole.finish())
	}
	slices.SortFunc(rows, compareCallRows)
	return rows
}

func compareCallRows(a, b CallRow) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.Time.Total, a.Time.Total), cmp.Compare(b.Count, a.Count),
		cmp.Compare(a.Name, b.Name), cmp.Compare(a.Detail, b.Detail))
}
