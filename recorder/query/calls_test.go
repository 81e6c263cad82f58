package query_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func TestCallPercentilesAreGoodTo4Percent(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	r := rectest.New(t, recorder.Options{})
	var all [][]time.Duration
	for second := range 700 { // more than two segments
		calls := recorder.Calls{Operation: recorder.Operation{Name: "f"}, Time: r.At(time.Duration(second) * time.Second), PID: 7 + second%2}
		var durations []time.Duration
		for range 20 {
			durations = append(durations, time.Duration(math.Exp(random.Float64()*22)))
			calls.Observe(durations[len(durations)-1], 0)
		}
		all = append(all, durations)
		if r.Emit(&calls); second%100 == 0 {
			r.Advance(time.Duration(second) * time.Second)
		}
	}
	s := r.Finish()
	for range 20 {
		from := random.IntN(len(all) - 2)
		to := from + 2 + random.IntN(len(all)-from-1)
		var want []time.Duration
		var total time.Duration
		for second := from + from%2; second < to; second += 2 {
			want = append(want, all[second]...)
		}
		for _, d := range want {
			total += d
		}
		slices.Sort(want)
		row := s.Calls(query.Filter{From: r.At(time.Duration(from) * time.Second), To: r.At(time.Duration(to) * time.Second), PIDs: []int{7}}).Rows[0]
		if row.Count != int64(len(want)) || row.Time.Total != total || row.Sampled || row.Estimated {
			t.Fatalf("seconds %d to %d: %+v, want %d calls in %v", from, to, row, len(want), total)
		}
		for percent, got := range map[int]time.Duration{50: row.Time.P50, 90: row.Time.P90, 99: row.Time.P99, 100: row.Time.Max} {
			if exact := want[(len(want)*percent+99)/100-1]; math.Abs(float64(got-exact)) > 0.04*float64(exact) {
				t.Errorf("seconds %d to %d: p%d is %v, want %v", from, to, percent, got, exact)
			}
		}
	}
}

func TestSampledIntervalsWeighByTheirCounts(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	op := recorder.Operation{Name: "f"}
	quick, slow := recorder.Calls{Operation: op, PID: 7}, recorder.Calls{Operation: op, PID: 7}
	quick.Observe(10, 0)
	quick.Count, quick.Total = 950, 0
	for range 50 {
		slow.Observe(time.Millisecond, 0)
	}
	r.Emit(&quick)
	r.Emit(&slow)
	r.Emit(&recorder.Calls{Operation: op, PID: 7, Count: 1000}) // only counted
	row := r.Finish().Calls(query.Filter{}).Rows[0]
	if row.Count != 2000 || !row.Sampled || row.Estimated || row.Time.P90 != 10 || row.Time.P99 < 900*time.Microsecond ||
		row.Time.Total != 2*(9500+50*time.Millisecond) {
		t.Errorf("%+v", row)
	}
}

func TestSlowestCallsKeepStacksAndFollowTheFilter(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Emit(&recorder.Thread{PID: 7, TID: 9, Name: "worker"})
	for i := range 40 {
		op := recorder.Operation{Kind: recorder.CallSystem, Name: "read", Detail: []string{"a", "b\x1b"}[i%2]}
		slow := recorder.SlowCall{Operation: op, Time: r.At(time.Duration(i) * time.Second), PID: 7, TID: 8 + i%2, Duration: time.Duration(1000 + i)}
		if i < 20 {
			slow.Stack = rectest.Stack("main;_eval;read")
		}
		calls := recorder.Calls{Operation: op, Time: slow.Time, PID: 7}
		calls.Observe(slow.Duration, i%2*4)
		r.Emit(&slow)
		r.Emit(&calls)
	}
	s := r.Finish()
	row := s.Calls(query.Filter{}).Rows[0]
	if len(row.Slowest) != 13 || row.Slowest[0].Duration != 1039 || row.Slowest[3].Duration != 1019 || len(row.Slowest[3].Callers) != 2 ||
		row.Time.Max != 1039 || row.Failed != 20 || len(row.Details) != 2 || row.Details[0].Detail != `b\x1b` {
		t.Errorf("%+v", row)
	}
	row = s.Calls(query.Filter{TIDs: []int{9}, To: r.At(5 * time.Second)}).Rows[0]
	if row.Count != 5 || len(row.Slowest) != 2 || row.Slowest[0].Time != r.At(3*time.Second) {
		t.Errorf("of one thread: %+v", row)
	}
	if rows := s.Calls(query.Filter{TIDs: []int{99}}).Rows; len(rows) != 0 {
		t.Errorf("of an unknown thread: %+v", rows)
	}
}
