package query_test

import (
	"math/rand/v2"
	"os"
	"reflect"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func span(r *rectest.Recording, name string, from, to time.Duration) *recorder.Span {
	return &recorder.Span{Name: name, PID: 7, TID: 7, Start: r.At(from), End: r.At(to)}
}

func wantParts(t *testing.T, got []recorder.Part, want query.Causes) {
	t.Helper()
	have := query.Causes{}
	for _, p := range got {
		have[p.Cause] = p.Time.Round(10 * time.Microsecond)
	}
	if !reflect.DeepEqual(have, want) {
		t.Errorf("got %v, want %v", have, want)
	}
}

func TestASpanComesBackAsItWasEmitted(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	want := *span(r, "GET /v1", 10*milli+3, 50*milli)
	want.Kind, want.Parts = recorder.SpanRequest, []recorder.Part{{Cause: "queue", Time: 5 * milli}}
	want.Marks, want.Attributes = []recorder.Time{r.At(12*milli + 3), r.At(20*milli + 3)}, []recorder.Attribute{{Key: "status", Value: "200"}}
	r.Emit(span(r, "a\x1b", milli, 2*milli))
	r.Emit(&want)
	r.Advance(time.Second)
	s := r.Finish()
	rows := s.Spans(query.Filter{}).Rows
	if len(rows) != 2 || rows[0].Name != `a\x1b` || !reflect.DeepEqual(rows[1].Span, want) {
		t.Fatalf("got %+v", rows)
	}
	wantParts(t, rows[1].Breakdown, query.Causes{"queue": 5 * milli, recorder.CauseUnknown: 35 * milli})
	for n, f := range map[int]query.Filter{1: {From: r.At(49 * milli)}, 0: {PIDs: []int{8}}} {
		if got := s.Spans(f).Rows; len(got) != n {
			t.Errorf("%+v selects %d spans, want %d", f, len(got), n)
		}
	}
}

func TestSlowSpansAreComparedWithTypicalOnes(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for i := range time.Duration(9) {
		r.Emit(span(r, "step", i*100*milli, i*100*milli+40*milli))
		r.Emit(&recorder.Launch{Kind: recorder.LaunchSync, PID: 7, TID: 7, Entry: r.At(i*100*milli + 30*milli), Exit: r.At(i*100*milli + 40*milli)})
	}
	r.Emit(span(r, "step", 900*milli, 1000*milli))
	r.Emit(&recorder.Wait{Time: r.At(890 * milli), PID: 7, TID: 7, Blocked: 40 * milli, Runnable: 5 * milli, Stack: rectest.Stack("main;load_batch;read")})
	r.Emit(&recorder.SlowCall{Operation: recorder.Operation{Kind: recorder.CallGC}, PID: 7, TID: 7, Time: r.At(990 * milli), Duration: 20 * milli})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 7, Running: 955 * milli, Blocked: 40 * milli, Runnable: 5 * milli})
	r.Advance(time.Second)
	all := r.Finish().Spans(query.Filter{})
	g := all.Groups[0]
	if g.Count != 10 || g.SlowCount != 1 || g.P50 != 40*milli || g.Max != 100*milli || !all.Rows[g.Slowest].Slow || all.Rows[9].Estimated {
		t.Errorf("got %+v", g)
	}
	wantParts(t, g.Typical, query.Causes{"running": 30 * milli, "GPU sync": 10 * milli})
	wantParts(t, g.Excess, query.Causes{"data loading": 30 * milli, "GC": 20 * milli, "running": 15 * milli, "runnable": 5 * milli})
}

func TestUnlistedWaitsAreSharedAmongSpans(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Emit(span(r, "a", 0, 500*milli))
	r.Emit(&recorder.Wait{Time: r.At(600 * milli), PID: 7, TID: 7, Blocked: 10 * milli, Weight: 40, Reason: recorder.WaitDisk})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 7, Running: 600 * milli, Blocked: 400 * milli, UnlistedBlocked: 400 * milli})
	r.Advance(time.Second)
	got := r.Finish().Spans(query.Filter{}).Rows[0]
	if wantParts(t, got.Breakdown, query.Causes{"disk": 196970 * time.Microsecond, "running": 303030 * time.Microsecond}); !got.Estimated {
		t.Error("the breakdown is not marked as an estimate")
	}
}

func TestBreakdownsAddUpWhateverOverlaps(t *testing.T) {
	r, random := rectest.New(t, recorder.Options{}), rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	for range 300 {
		at, tid := upTo(10*time.Second), 7+random.IntN(2)
		s := span(r, "s", at, at+upTo(300*milli))
		s.TID, s.Parts = 7*random.IntN(2), []recorder.Part{{Cause: []recorder.Cause{"lock", "running", "own"}[random.IntN(3)], Time: upTo(100 * milli)}}
		r.Emit(s)
		r.Emit(&recorder.Wait{Time: r.At(at), PID: 7, TID: tid, Blocked: upTo(50 * milli), Runnable: upTo(milli), Reason: recorder.WaitReason(random.IntN(20)), Weight: random.IntN(3)})
		r.Emit(&recorder.Launch{Kind: recorder.LaunchKind(random.IntN(5)), PID: 7, TID: tid, Entry: r.At(at), Exit: r.At(at + upTo(50*milli))})
		if r.Sample(upTo(10*time.Second), "main;next_batch"); random.IntN(30) == 0 {
			r.Emit(&recorder.ThreadTimes{Time: r.At(at), PID: 7, TID: tid, Running: upTo(time.Second), UnlistedBlocked: upTo(time.Second), UnlistedRunnable: upTo(milli)})
		}
	}
	r.Advance(11 * time.Second)
	for _, s := range r.Finish().Spans(query.Filter{}).Rows {
		var sum time.Duration
		for _, p := range s.Breakdown {
			if sum += p.Time; p.Time <= 0 {
				t.Fatalf("%+v", s)
			}
		}
		if sum != s.Duration() {
			t.Fatalf("%v of %v: %+v", sum, s.Duration(), s)
		}
	}
}

// withSpans returns the bytes of a small recording with a row in every table of spans.
func withSpans(tb testing.TB) []byte {
	r := rectest.New(tb, recorder.Options{})
	s := span(r, "step", milli, 900*milli)
	s.Kind, s.Parts, s.Marks, s.Attributes = recorder.SpanStep, []recorder.Part{{Cause: "own", Time: milli}}, []recorder.Time{r.At(2 * milli)}, []recorder.Attribute{{Key: "a", Value: "b"}}
	r.Emit(s)
	r.Emit(&recorder.Launch{PID: 7, TID: 7, Batch: true, Weight: 9, Entry: r.At(milli), Ready: r.At(990 * milli)})
	r.Emit(&recorder.Wait{Time: r.At(milli), PID: 7, TID: 7, Runnable: 500 * milli, Weight: 2})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 7, Running: 500 * milli, Runnable: 500 * milli, UnlistedRunnable: 500 * milli})
	r.Advance(time.Second)
	data, err := os.ReadFile(r.Finish().Overview().Paths[0])
	must(tb, err)
	return data
}
