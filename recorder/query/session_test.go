package query_test

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func TestHostsMergeByTimeOfDay(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	late := rectest.New(t, recorder.Options{Host: "b", Start: 5, Wall: noon.Add(10 * time.Second)})
	early := rectest.New(t, recorder.Options{Host: "a", Start: 9e15, Wall: noon})
	for rank, r := range []*rectest.Recording{early, late} {
		r.Emit(&recorder.Process{PID: 7, Rank: rank})
		r.Emit(&recorder.ProbeStatus{Name: "cuda", State: []recorder.ProbeState{recorder.ProbeOK, recorder.ProbeUnavailable}[rank]})
		r.Sample(time.Second, fmt.Sprint("main;rank", rank))
		r.Emit(&recorder.Reading{Time: r.At(time.Duration(15-10*rank) * time.Second), Metric: recorder.JobCPU, Value: 100})
		r.Advance(10 * time.Second)
		must(t, r.Close())
	}
	s := rectest.Open(t, late.Path, early.Path)
	o := s.Overview()
	if o.Duration() != 20*time.Second || !o.Wall.Equal(noon) || len(o.Processes) != 2 || o.Probes[0].State != recorder.ProbeUnavailable {
		t.Errorf("overview %+v", o)
	}
	for _, f := range []query.Filter{{From: o.Start.Add(11 * time.Second)}, {Ranks: []int{1}}, {Hosts: []string{"b"}, PIDs: []int{7}}} {
		if got := rectest.CPUPaths(s, f); !maps.Equal(got, map[string]int64{"main;rank1": 1}) {
			t.Errorf("%+v selects %v", f, got)
		}
	}
	if cpu, _ := s.Latest(recorder.JobCPU, "", 0, query.Filter{}); cpu != 200 || len(s.Usage(query.Filter{})) != 2 {
		t.Errorf("the job uses %d%% in %v", cpu, s.Usage(query.Filter{}))
	}
}

func TestMetersAreUnknownWhereNotRead(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for second, value := range []int64{10, 30, 0, 60} {
		at := r.At(time.Duration(second) * time.Second)
		r.Emit(&recorder.Reading{Time: at, Metric: recorder.GPUBusy, GPU: "GPU-a", Value: value})
		r.Emit(&recorder.Reading{Time: at, Metric: recorder.GPUBusy, GPU: "GPU-a", PID: 7, Value: 1})
	}
	r.Advance(time.Minute)
	s := r.Finish()
	series := func(to time.Duration, buckets int) string {
		return fmt.Sprint(s.Series(recorder.GPUBusy, "GPU-a", 0, query.Filter{To: r.At(to)}, buckets))
	}
	latest := func(to time.Duration) string {
		return fmt.Sprint(s.Latest(recorder.GPUBusy, "GPU-a", 0, query.Filter{To: r.At(to)}))
	}
	for _, c := range [][2]string{
		{series(8*time.Second, 4), "[{20 true} {30 true} {60 true} {0 false}]"},
		{series(2*time.Second, 4), "[{10 true} {10 true} {30 true} {30 true}]"},
		{latest(2500 * time.Millisecond), "0 true"},
		{latest(8 * time.Second), "60 true"},
		{latest(time.Minute), "0 false"},
		{fmt.Sprint(s.Meters(query.Filter{PIDs: []int{8}})), "[{node gpu.busy.percent GPU-a 0 4 0 60 60 25}]"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestActivityPlacesSamplesAndLosses(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for minute := range 12 {
		at := time.Duration(minute) * time.Minute
		for range minute {
			r.Sample(at+time.Second, "main")
		}
		if minute%8 == 3 {
			r.Emit(&recorder.Loss{Time: r.At(at + time.Second), Probe: "cpu", Reason: "ring full", Count: 2})
		}
		r.Advance(at + time.Minute)
	}
	s := r.Finish()
	for minute, b := range s.Activity(query.Filter{}, 12) {
		if math.Abs(b.Samples-float64(minute)) > 1e-6 || b.Lost != (minute%8 == 3) {
			t.Errorf("minute %d: %+v", minute, b)
		}
	}
	if all, o := s.Activity(query.Filter{}, 1)[0], s.Overview(); math.Abs(all.Samples-66) > 1e-6 || !all.Lost || o.Lost != 4 || len(o.Losses) != 1 {
		t.Errorf("in all %+v, losses %v", all, o.Losses)
	}
}

func TestAPidCanComeBack(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	live := r.Follow()
	r.Emit(&recorder.Process{Time: r.At(1), PID: 9, Name: "old\x1b"})
	r.Emit(&recorder.Exit{Time: r.At(2), PID: 9, Status: 3, StatusKnown: true})
	must(t, live.Refresh())
	before := live.Overview()
	r.Emit(&recorder.Process{Time: r.At(3), PID: 9, Name: "new"})
	must(t, live.Refresh())
	if old, now := before.Processes[0], live.Overview().Processes[0]; old.Name != `old\x1b` || old.Exit.Status != 3 || now.Name != "new" || now.Exit != nil {
		t.Errorf("before %+v, now %+v", old, now)
	}
}

func TestEmptyProfilesAreExplained(t *testing.T) {
	for want, events := range map[string][]recorder.Event{
		"No CPU samples in 10 s: pid 7 was asleep.": nil,
		"pid 7 exited with status 0 after 1.0 ms":   {&recorder.Exit{Time: rectest.Origin + 1e6, PID: 7, StatusKnown: true}},
		"the cpu probe is unavailable (refused). Try: sudo": {
			&recorder.ProbeStatus{Name: "cpu", State: recorder.ProbeUnavailable, Cause: "refused", Remedy: "Try: sudo"},
		},
		"although the job used 95% of a core": {&recorder.Reading{Metric: recorder.JobCPU, Value: 95}},
		"5 events lost (ring full)":           {&recorder.Loss{Probe: "cpu", Reason: "ring full", Count: 5}},
		"waiting on the GPU":                  {&recorder.Launch{Name: "k"}},
		"from the selected processes":         {&recorder.Sample{PID: 8}},
	} {
		r := rectest.New(t, recorder.Options{})
		for _, e := range events {
			r.Emit(e)
		}
		r.Advance(10 * time.Second)
		if got := r.Finish().WhyNoSamples(query.Filter{PIDs: []int{7}}); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestThreadsThatComeAndGoAreForgotten(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	live := r.Follow()
	const threads = 40_000
	for tid := range threads {
		r.Emit(&recorder.Thread{Time: r.At(time.Duration(tid + 1)), PID: 7, TID: tid})
	}
	r.Advance(time.Second)
	must(t, live.Refresh())
	kept := live.Overview().Threads
	if len(kept) > threads/2 || !slices.ContainsFunc(kept, func(t query.Thread) bool { return t.TID == threads-1 }) {
		t.Errorf("%d threads are kept", len(kept))
	}
}

func TestPartsOfOneSessionMergeUnlessTheyOverlap(t *testing.T) {
	r, dir := rectest.New(t, recorder.Options{}), t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	for i, path := range []string{first, second} {
		at := time.Duration(10*i+1) * time.Second
		r.Advance(at)
		must(t, r.Mirror(path))
		r.Sample(at+time.Second, "main")
		r.Advance(at + 2*time.Second)
		must(t, r.StopMirror())
	}
	must(t, r.Close())
	if o := rectest.Open(t, first, second).Overview(); o.Samples != 2 || len(o.Gaps()) != 1 {
		t.Errorf("the parts hold %d samples and lack %q", o.Samples, o.Gaps())
	}
	if _, err := query.Open(first, r.Path); err == nil || !strings.Contains(err.Error(), "count twice") {
		t.Errorf("a part and the whole open with %v", err)
	}
}
