package query_test

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

const milli = time.Millisecond

func wantPaths(t *testing.T, p *query.Profile, want map[string]time.Duration) {
	t.Helper()
	got := map[string]time.Duration{}
	for path, ns := range rectest.Paths(p.Flame(query.FlameOptions{})) {
		got[path] = time.Duration(ns).Round(time.Microsecond)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWaitsAreCutToTheRange(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Emit(&recorder.Wait{
		Time: r.At(100 * milli), PID: 7, TID: 7, Blocked: 300 * milli, Runnable: 100 * milli, Reason: recorder.WaitLock,
		Waker: recorder.Actor{TID: 8, Name: "a\x1bb"}, Holder: recorder.Actor{TID: 9, Name: "gcc"}, Stack: rectest.Stack("main;take"),
	})
	r.Emit(&recorder.Wait{Time: r.At(600 * milli), PID: 7, TID: 7, Runnable: 50 * milli, Throttled: true})
	r.Advance(time.Second)
	s := r.Finish()
	const woken, held = `main;take;[lock];[woken by a\x1bb]`, "main;take;[runnable];[core held by gcc]"
	wantPaths(t, s.Profile(query.Filter{}, query.OffCPU), map[string]time.Duration{woken: 300 * milli, held: 100 * milli, "[no stack];[throttled]": 50 * milli})
	wantPaths(t, s.Profile(query.Filter{From: r.At(350 * milli), To: r.At(420 * milli)}, query.OffCPU), map[string]time.Duration{woken: 50 * milli, held: 20 * milli})
	wantPaths(t, s.Profile(query.Filter{TIDs: []int{8}}, query.OffCPU), map[string]time.Duration{})
}

func TestUnlistedTimeGoesToTheSamplesOfItsThread(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	sample := func(tid, weight int, length time.Duration, stack string) {
		r.Emit(&recorder.Wait{Time: r.At(milli), PID: 7, TID: tid, Blocked: length, Weight: weight, Reason: recorder.WaitSleep, Stack: rectest.Stack(stack)})
	}
	sample(7, 100, 3*milli, "main;long")
	sample(7, 200, milli/2, "main;short")
	sample(7, 0, 100*milli, "main;listed")
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 7, Running: 100 * milli, Blocked: 900 * milli, UnlistedBlocked: 800 * milli})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 8, Running: 960 * milli, Runnable: 40 * milli, UnlistedRunnable: 40 * milli})
	// One of a hundred brief threads has a sample.
	r.Emit(&recorder.Wait{Time: r.At(milli), PID: 20, TID: 21, Blocked: milli, Weight: 100, Reason: recorder.WaitPipe, Stack: rectest.Stack("brief")})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 20, TID: 21, Blocked: milli, UnlistedBlocked: milli})
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 20, Running: milli, Blocked: 99 * milli, UnlistedBlocked: 99 * milli})
	r.Sample(5*milli, "main;compute")
	r.Advance(time.Second)
	s := r.Finish()

	want := map[string]time.Duration{
		"main;long;[sleep]": 600 * milli, "main;short;[sleep]": 200 * milli, "main;listed;[sleep]": 100 * milli,
		"[no stack];[runnable]": 40 * milli, "brief;[pipe]": 100 * milli,
	}
	off := s.Profile(query.Filter{}, query.OffCPU)
	if wantPaths(t, off, want); !off.Estimated || off.Waits.Reasons[recorder.WaitSleep] != 900*milli {
		t.Errorf("estimated %v, reasons %v", off.Estimated, off.Waits.Reasons)
	}
	want["main;compute"], want["[no stack];[running]"] = 1060*milli, milli
	wantPaths(t, s.Profile(query.Filter{}, query.Wall), want)
}

func TestIdleThreadsAreHiddenUnlessAllAreOrTheyAreStuck(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for tid, reason := range map[int]recorder.WaitReason{1: recorder.WaitLock, 2: recorder.WaitDisk} {
		r.Emit(&recorder.Wait{Time: r.At(0), PID: 7, TID: tid, Blocked: time.Second, Reason: reason, Stack: rectest.Stack("still")})
		r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: tid, Blocked: time.Second})
	}
	r.Emit(&recorder.ThreadTimes{Time: r.At(time.Second), PID: 7, TID: 3, Running: time.Second})
	r.Advance(time.Second)
	s := r.Finish()
	p := s.Profile(query.Filter{HideIdle: true}, query.OffCPU)
	if wantPaths(t, p, map[string]time.Duration{"still;[disk]": time.Second}); p.Waits.Hidden != time.Second {
		t.Errorf("%v is hidden", p.Waits.Hidden)
	}
	wantPaths(t, s.Profile(query.Filter{HideIdle: true, TIDs: []int{1}}, query.OffCPU), map[string]time.Duration{"still;[lock]": time.Second})
}

// Twelve minutes are three segments with summaries. Any range must hold what the events in it add up to.
func TestSummariesOfWaitsAgreeWithTheEvents(t *testing.T) {
	const seconds = 720
	r, random := rectest.New(t, recorder.Options{}), rand.New(rand.NewPCG(1, 2))
	stacks := []recorder.Stack{rectest.Stack("main;a"), rectest.Stack("main;b")}
	for second := range time.Duration(seconds) {
		for i := range time.Duration(20) {
			r.Emit(&recorder.Wait{Time: r.At(second*time.Second + i*50*milli), PID: 7, TID: 7, Blocked: 20 * milli, Stack: stacks[0]})
			r.Emit(&recorder.Amount{Time: r.At(second*time.Second + i*50*milli), PID: 7, TID: 7, Kind: recorder.AmountKind(i % 2), Value: 100 - 60*int64(i%2), Stack: stacks[0]})
		}
		r.Emit(&recorder.Wait{Time: r.At(second * time.Second), PID: 7, TID: 7, Blocked: milli, Weight: 1 + random.IntN(9), Stack: stacks[1]})
		r.Emit(&recorder.ThreadTimes{
			Time: r.At((second + 1) * time.Second), PID: 7, TID: 7, Running: 500 * milli, Blocked: 500 * milli, UnlistedBlocked: 100 * milli, Switches: 30,
		})
		if second%10 == 9 {
			r.Advance((second + 1) * time.Second)
		}
	}
	s := r.Finish()
	for _, span := range [][2]time.Duration{{0, seconds}, {1, 650}, {299, 311}, {10, 11}} {
		f, n := query.Filter{From: r.At(span[0] * time.Second), To: r.At(span[1] * time.Second)}, span[1]-span[0]
		wantPaths(t, s.Profile(f, query.OffCPU), map[string]time.Duration{"main;a;[other]": n * 400 * milli, "main;b;[other]": n * 100 * milli})
		if times := s.ThreadTimes(f); len(times) != 1 || times[0].Running != n*500*milli || times[0].Wall() != n*time.Second || times[0].Switches != 30*int64(n) {
			t.Errorf("seconds %d to %d: %+v", span[0], span[1], times)
		}
		if all, live := s.Profile(f, query.Allocated).Total, s.Profile(f, query.Live).Total; all != 1000*int64(n) || live != 600*int64(n) {
			t.Errorf("seconds %d to %d: %d bytes allocated, %d live", span[0], span[1], all, live)
		}
	}
}
