package query_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func timed(r *rectest.Recording, name string, run time.Duration) *recorder.Launch {
	return &recorder.Launch{Name: name, Entry: r.At(1000), Exit: r.At(2000), Start: r.At(5000), End: r.At(5000 + run), Weight: 1}
}

func withStack(l *recorder.Launch, stack string, weight float32) *recorder.Launch {
	l.Stack, l.StackWeight = rectest.Stack(stack), weight
	return l
}

func TestGPUTimeIsSharedAmongSampledStacks(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Emit(withStack(timed(r, "gemm", 100), "main;forward", 1))
	r.Emit(withStack(timed(r, "gemm", 150), "main;backward", 2))
	scaled := timed(r, "gemm", 110)
	scaled.Weight = 5
	r.Emit(scaled)
	r.Emit(timed(r, "add", 7))
	r.Emit(timed(r, "norm", 9))
	r.Emit(withStack(&recorder.Launch{Name: "norm", Entry: r.At(1), Exit: r.At(2)}, "main;untimed", 1))
	graph, node := withStack(timed(r, "cuGraphLaunch", 50), "main;replay", 1), withStack(timed(r, "node", 40), "main;replay", 1)
	graph.Kind, node.InGraph = recorder.LaunchGraph, true
	r.Emit(graph)
	r.Emit(node)

	s := r.Finish()
	p := s.Profile(query.Filter{}, query.GPU)
	want := map[string]int64{"main;forward;gemm": 200, "main;backward;gemm": 600, "[no stack];add": 7, "main;untimed;norm": 9, "main;replay;node": 40}
	if got := rectest.Paths(p.Flame(query.FlameOptions{})); !maps.Equal(got, want) || !p.Estimated {
		t.Errorf("got %v (estimated: %v), want %v", got, p.Estimated, want)
	}
	if top := p.Top(query.FlameOptions{})[0]; top.Kind != recorder.FrameGPU || p.Total != 856 || s.Launches(query.Filter{}).RunTotal != 856 {
		t.Errorf("top %+v of %d", top, p.Total)
	}
}

func TestUntimedRecordsMoveNoAxisOrHistogram(t *testing.T) {
	record := func(untimed int) (query.Overview, query.LaunchRow) {
		r := rectest.New(t, recorder.Options{})
		r.Emit(timed(r, "k", 30*time.Microsecond))
		for range untimed {
			r.Emit(&recorder.Launch{Name: "k", Weight: 1})
		}
		s := r.Finish()
		return s.Overview(), s.Launches(query.Filter{}).Rows[0]
	}
	plainOverview, plain := record(0)
	o, row := record(2)
	plain.Count, plain.Untimed = 3, 2
	if !reflect.DeepEqual(row, plain) || o.Start != plainOverview.Start || o.End != plainOverview.End {
		t.Errorf("got %+v over %v, want %+v over %v", row, o.Duration(), plain, plainOverview.Duration())
	}
	if got := row.Run.Histogram(time.Microsecond, time.Second, 6); !slices.Equal(got, []float64{0, 1, 0, 0, 0, 0}) {
		t.Errorf("histogram %v", got)
	}
}

func TestSlowestLaunchBorrowsAStackAndSaysSo(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Emit(withStack(timed(r, "k", 10), "main;quick", 1))
	r.Emit(withStack(timed(r, "k", 20), "main;_eval;slow", 1))
	r.Emit(timed(r, "k", 30))
	slowest := r.Finish().Launches(query.Filter{}).Rows[0].Slowest
	if run, _ := slowest.Run(); run != 30 || slowest.OwnStack || !slices.Equal(slowest.Callers, []recorder.Symbol{{Name: "main"}, {Name: "slow"}}) {
		t.Errorf("slowest %+v", slowest)
	}
}

func TestBatchesMakeCountsExactAndCorrectTotals(t *testing.T) {
	// Few launches are read as events, and many from summaries.
	for _, rounds := range []int64{1, 5000} {
		r := rectest.New(t, recorder.Options{})
		for range rounds {
			for _, name := range []string{"common", "rare"} {
				sampled := timed(r, name, 100)
				sampled.Weight, sampled.Batched = 10, true
				r.Emit(sampled)
			}
			r.Emit(&recorder.Launch{Name: "common", Batch: true, Weight: 29, Entry: r.At(1000), Exit: r.At(1500)})
			r.Emit(&recorder.Launch{Name: "unseen", Batch: true, Weight: 7, Entry: r.At(1000), Exit: r.At(1500)})
		}
		s := r.Finish()
		table := s.Launches(query.Filter{})
		type sums struct{ count, timed, api, run int64 }
		want := map[string]sums{"common": {30, 1, 29*500 + 1000, 3000}, "rare": {1, 1, 1000, 100}, "unseen": {7, 0, 3500, 0}}
		for _, row := range table.Rows {
			got := sums{row.Count / rounds, row.Timed / rounds, int64(row.API.Total) / rounds, int64(row.Run.Total) / rounds}
			if got != want[row.Name] || !row.CountExact || !row.Estimated || row.Untimed != 0 {
				t.Errorf("%d rounds: %s has %+v in %+v", rounds, row.Name, got, row)
			}
		}
		if p := s.Profile(query.Filter{}, query.GPU); table.Count != 38*rounds || p.Total != 3100*rounds || !p.Estimated {
			t.Errorf("%d rounds: %d launches, and a profile of %d ns", rounds, table.Count, p.Total)
		}
	}
}
