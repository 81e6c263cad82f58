package recorder_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantPaths(t *testing.T, s *query.Session, want map[string]int64) {
	t.Helper()
	if got := rectest.CPUPaths(s, query.Filter{}); !maps.Equal(got, want) {
		t.Errorf("stacks %v, want %v", got, want)
	}
}

func sampleAt(m *recorder.Module, at recorder.Time, addr uint64) *recorder.Sample {
	return &recorder.Sample{Time: at, PID: 7, TID: 7, Stack: recorder.Stack{Frames: []recorder.Frame{{Module: m, Addr: addr}}}}
}

func TestFileIsPrivateEvenIfItWasThere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "old")
	must(t, os.WriteFile(path, []byte("something else"), 0o644))
	w, err := recorder.Create(path, recorder.Options{})
	must(t, err)
	must(t, w.Close())
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	if o := rectest.Open(t, path).Overview(); o.Truncated || o.Damaged {
		t.Errorf("overview %+v", o)
	}
}

// What is in the file at some instant is what a kill at that instant leaves. The bubble's clock makes the instants exact.
func TestAKillLosesAtMostASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const step = 70 * time.Millisecond
		r, module := rectest.New(t, recorder.Options{}), rectest.Symbols{Before: func(uint64) { time.Sleep(time.Millisecond) }}.Module()
		for i := range 60 {
			r.Emit(sampleAt(module, r.At(time.Duration(i)*step), uint64(i)<<8))
			time.Sleep(step)
			synctest.Wait()
			s := rectest.Open(t, r.Path)
			paths := rectest.CPUPaths(s, query.Filter{})
			for old := 0; time.Duration(i+1-old)*step >= time.Second; old++ {
				if paths[fmt.Sprint("f", old)] != 1 {
					t.Fatalf("after sample %d, sample %d or its name is missing from %v", i, old, paths)
				}
			}
			if !s.Overview().Truncated {
				t.Fatal("an unfinished recording does not say so")
			}
		}
	})
}

func TestSlowNamesDelayNeitherDataNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		r := rectest.New(t, recorder.Options{})
		r.Emit(sampleAt(rectest.Symbols{Before: func(uint64) { <-stuck }}.Module(), r.At(0), 0x123))
		began := time.Now()
		wantPaths(t, r.Follow(), map[string]int64{"libtoy.so+0x123": 1})
		if waited := time.Since(began); waited > 100*time.Millisecond {
			t.Errorf("the first samples took %v", waited)
		}
		s := r.Finish()
		if waited := time.Since(began); waited > 6*time.Second {
			t.Errorf("Close took %v", waited)
		}
		if o := s.Overview(); o.Truncated || len(o.Notices) != 1 || !strings.Contains(o.Notices[0].Text, "names") {
			t.Errorf("overview %+v", o)
		}
	})
}

// Hard case C16.
func TestInlinedCallsArriveLaterAndAreLookedUpOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lookups := 0
		module := rectest.Symbols{Lines: func(uint64) []recorder.Symbol {
			time.Sleep(20 * time.Second)
			lookups++
			return []recorder.Symbol{{Name: "inner", File: "a.h", Line: 3}, {Name: "f1", File: "a.c", Line: 9}}
		}}.Module()
		r := rectest.New(t, recorder.Options{})
		r.Emit(sampleAt(module, r.At(0), 0x100))
		live := r.Follow()
		wantPaths(t, live, map[string]int64{"f1": 1})

		// The segment is due to end here, but has to wait for the lookup.
		r.Emit(sampleAt(module, r.At(5*time.Minute+time.Second), 0x100))
		time.Sleep(time.Minute)
		r.Emit(sampleAt(module, r.At(6*time.Minute), 0x100))
		must(t, r.Close())
		must(t, live.Refresh())
		wantPaths(t, live, map[string]int64{"f1;inner": 3})
		want := query.Place{Module: "/lib/libtoy.so", File: "a.h", Line: 3, Inlined: true}
		if got := live.Profile(query.Filter{}, query.CPU).Top(query.FlameOptions{})[0].Place; got != want || lookups != 1 {
			t.Errorf("place %+v after %d lookups", got, lookups)
		}
	})
}

func TestAStalledDiskDropsAndCounts(t *testing.T) {
	reader, pipe, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	w, err := recorder.NewWriter(pipe, recorder.Options{})
	must(t, err)
	var emitted, lost int64
	for ; lost < 1000; _, _, lost = w.Counts() {
		if emitted++; emitted > 2_000_000 {
			t.Fatal("events pile up without bound")
		}
		at := recorder.Time(emitted * 5000)
		w.Emit(&recorder.Launch{Name: "k", Entry: at, Exit: at + recorder.Time(emitted*emitted%4001), Weight: 1})
	}
	w.Emit(&recorder.Exit{PID: 7})

	path := filepath.Join(t.TempDir(), "drained")
	var drain sync.WaitGroup
	drain.Go(func() {
		data, _ := io.ReadAll(reader)
		_ = os.WriteFile(path, data, 0o600)
	})
	must(t, w.Close())
	drain.Wait()
	o := rectest.Open(t, path).Overview()
	if o.Lost != lost || o.Launches+o.Lost != emitted || o.Losses[0].Probe != "recorder" || len(o.Processes) != 1 {
		t.Errorf("of %d events: %d kept, losses %v, processes %v", emitted, o.Launches, o.Losses, o.Processes)
	}
}

func TestAFullDiskEndsTheRecordingAndNothingElse(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	live := r.Follow()
	var written int64
	lift := testenv.LimitFileSize(t, 3000)
	for ; written < 1000; written++ {
		if r.Sample(time.Duration(written)*time.Second, "main;work"); r.Flush() != nil {
			break
		}
	}
	lift()
	failure := r.Err()
	if !errors.Is(failure, syscall.EFBIG) || strings.Count(failure.Error(), r.Path) != 1 {
		t.Fatalf("after %d samples: %v", written, failure)
	}
	r.Sample(time.Hour, "main;too late")
	saved := filepath.Join(t.TempDir(), "saved")
	must(t, r.SaveAs(saved))
	must(t, live.Refresh())
	if err := r.Close(); !errors.Is(err, failure) || !errors.Is(live.Overview().WriteError, failure) {
		t.Errorf("Close gives %v, the overview %v", err, live.Overview().WriteError)
	}
	for _, s := range []*query.Session{live, rectest.Open(t, r.Path), rectest.Open(t, saved)} {
		wantPaths(t, s, map[string]int64{"main;work": written})
		if o := s.Overview(); !o.Truncated || o.Damaged {
			t.Errorf("overview %+v", o)
		}
	}
}

func TestCreateSaysWhatIsWrong(t *testing.T) {
	cases := map[string]string{filepath.Join(t.TempDir(), "no", "dir"): "no such file or directory"}
	if _, err := os.Stat("/dev/full"); err == nil {
		cases["/dev/full"] = "no space left on device. Free some space"
	}
	for path, want := range cases {
		if _, err := recorder.Create(path, recorder.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", path, err, want)
		}
	}
}

func TestSaveAsAndMirror(t *testing.T) {
	r, dir := rectest.New(t, recorder.Options{}), t.TempDir()
	saved, mirror, last := filepath.Join(dir, "saved"), filepath.Join(dir, "mirror"), filepath.Join(dir, "last")
	live := r.Follow()
	r.Emit(&recorder.Thread{PID: 7, TID: 7, Name: "worker"})
	r.Sample(0, "before")
	must(t, r.SaveAs(saved))
	if r.SaveAs(saved) == nil || r.Mirror(saved) == nil {
		t.Error("a file was replaced")
	}
	r.Advance(10 * time.Second)
	must(t, r.Mirror(mirror))
	r.Sample(11*time.Second, "during")
	r.Advance(12 * time.Second)
	must(t, live.Refresh())
	if info, _ := os.Stat(mirror); live.Overview().Mirror != mirror || live.Overview().MirrorSize != info.Size() {
		t.Errorf("overview %+v", live.Overview())
	}
	must(t, r.StopMirror())
	r.Sample(13*time.Second, "after")
	must(t, r.Close())
	must(t, r.SaveAs(last))

	for path, want := range map[string]map[string]int64{
		saved: {"before": 1}, mirror: {"during": 1}, last: {"before": 1, "during": 1, "after": 1},
	} {
		s := rectest.Open(t, path)
		wantPaths(t, s, want)
		if o := s.Overview(); o.Truncated || o.Damaged || len(o.Threads) != 1 || path == mirror && o.Duration() != 2*time.Second {
			t.Errorf("%s: overview %+v", path, o)
		}
	}
}

func TestMaxSizeKeepsTheNewestPartWhole(t *testing.T) {
	for _, linked := range []bool{true, false} {
		t.Run(fmt.Sprint("linked=", linked), func(t *testing.T) {
			const maxSize, seconds = 32 << 10, 900
			r := rectest.New(t, recorder.Options{MaxSize: maxSize})
			if !linked {
				must(t, os.Remove(r.Path))
			}
			live, paused := r.Follow(), r.Follow()
			r.Emit(&recorder.Process{PID: 7, Name: "toy", Rank: 3})
			r.Emit(&recorder.Thread{PID: 7, TID: 7, Name: "worker"})
			r.Emit(&recorder.GPU{UUID: "GPU-a"})
			r.Emit(&recorder.ProbeStatus{Name: "cpu", State: recorder.ProbeOK})
			for i := range seconds {
				r.Sample(time.Duration(i)*time.Second, fmt.Sprint("main;step ", i))
				r.Advance(time.Duration(i+1) * time.Second)
				must(t, live.Refresh())
				if size := r.Size(); size > maxSize+1024 {
					t.Fatalf("%d bytes", size)
				}
			}
			saved := filepath.Join(t.TempDir(), "saved")
			must(t, r.SaveAs(saved))
			must(t, r.Close())
			must(t, errors.Join(live.Refresh(), paused.Refresh()))
			sessions := []*query.Session{live, paused, rectest.Open(t, saved)}
			files, _ := os.ReadDir(filepath.Dir(r.Path))
			if linked {
				sessions = append(sessions, rectest.Open(t, r.Path))
			}
			if len(files) != len(sessions)-3 {
				t.Errorf("left %v", files)
			}
			for _, s := range sessions {
				checkNewestPart(t, s, seconds)
			}
		})
	}
}

func checkNewestPart(t *testing.T, s *query.Session, seconds int) {
	t.Helper()
	o, paths := s.Overview(), rectest.CPUPaths(s, query.Filter{Ranks: []int{3}})
	if !o.Trimmed || o.Damaged || o.Truncated || len(o.Threads) != 1 || len(o.GPUs) != 1 || len(o.Probes) != 1 || len(paths) < 50 {
		t.Errorf("%d stacks; overview %+v", len(paths), o)
	}
	for i := seconds - len(paths); i < seconds; i++ {
		if paths[fmt.Sprint("main;step ", i)] != 1 {
			t.Fatalf("step %d is missing", i)
		}
	}
}

func TestEverythingAtOnce(t *testing.T) {
	const emitters, each = 4, 5000
	r, module := rectest.New(t, recorder.Options{}), rectest.Symbols{}.Module()
	live := r.Follow()
	var group sync.WaitGroup
	for range emitters {
		group.Go(func() {
			for i := range each {
				r.Emit(sampleAt(module, r.At(time.Duration(i)*200*time.Millisecond), uint64(i%256)))
				if i%500 == 0 {
					if err := live.Refresh(); err != nil {
						t.Error(err)
					}
					live.Profile(query.Filter{}, query.CPU).Top(query.FlameOptions{})
					live.Activity(query.Filter{}, 10)
				}
			}
		})
	}
	group.Go(func() {
		if err := errors.Join(r.Mirror(filepath.Join(t.TempDir(), "m")), r.SaveAs(filepath.Join(t.TempDir(), "s")), r.StopMirror()); err != nil {
			t.Error(err)
		}
	})
	group.Wait()
	testenv.Eventually(t, "every sample", func() bool { return live.Refresh() == nil && live.Overview().Samples == emitters*each })
	wantPaths(t, r.Finish(), map[string]int64{"f0": emitters * each})
}
