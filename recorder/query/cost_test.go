package query_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

// A job makes up the events of a training run: threads in 2,000 call paths some 40 frames deep, each with many leaf
// addresses, and a loop of 600 launches of 200 kernels, whose times are noisy to the nanosecond.
type job struct {
	*rectest.Recording
	random  *rand.Rand
	popular *rand.Zipf
	paths   [][]recorder.Frame
	kernels []string
	ranks   []recorder.Launch // the last of each
	turn    int
}

func newJob(tb testing.TB) *job {
	j := &job{Recording: rectest.New(tb, recorder.Options{}), random: rand.New(rand.NewPCG(3, 4)), ranks: make([]recorder.Launch, 1)}
	module := rectest.Symbols{}.Module()
	j.popular, j.paths = rand.NewZipf(j.random, 1.2, 8, 1999), [][]recorder.Frame{nil}
	for range 2000 {
		base := j.paths[j.random.IntN(len(j.paths))]
		var path []recorder.Frame
		for range max(40-len(base), 0) + 2 + j.random.IntN(4) {
			path = append(path, recorder.Frame{Module: module, Addr: j.random.Uint64N(3000) << 8})
		}
		j.paths = append(j.paths, append(path, base[min(len(base), 3):]...))
	}
	for i := range 200 {
		j.kernels = append(j.kernels, fmt.Sprintf("void at::native::elementwise_kernel<%d, %s%x>", i, strings.Repeat("at::native::Functor<float>, ", 12), j.random.Uint64()))
	}
	return j
}

func (j *job) stack() recorder.Stack {
	path := j.paths[1+j.popular.Uint64()]
	path[0].Addr = path[0].Addr&^0xff | j.random.Uint64N(24)
	return recorder.Stack{Frames: path}
}

func (j *job) about(ns float64, spread float64) recorder.Time {
	return recorder.Time(ns * math.Exp(spread*j.random.NormFloat64()))
}

func (j *job) emitSamples(second, threads int) {
	for tid := range threads {
		for i := range 99 {
			const period = time.Second / 99
			at := j.At(time.Duration(second)*time.Second+time.Duration(i)*period) + j.about(20e3, 1)
			j.Emit(&recorder.Sample{Time: at, PID: 7, TID: 7 + tid, Period: period, Stack: j.stack()})
		}
	}
}

func (j *job) nextLaunch(entry recorder.Time, gap float64) *recorder.Launch {
	j.turn = (j.turn + 1) % len(j.ranks)
	l := &j.ranks[j.turn]
	gap *= float64(len(j.ranks))
	kernel := int(l.Seq%600*l.Seq%600*7+l.Seq%600) % len(j.kernels)
	*l = recorder.Launch{
		Name: j.kernels[kernel], PID: 7 + j.turn, TID: 7 + j.turn, Seq: l.Seq + 1, GPU: "GPU-8f2e1d6a-93b0-4c57-a1de-0b7c5e3f9a21", Stream: 7,
		Entry: entry, Exit: entry + j.about(min(4000, gap/2), 0.3), Ready: l.End, Weight: 1,
	}
	l.Start = max(l.Exit, l.Ready) + j.about(min(3000, gap/8), 0.7)
	l.End = l.Start + j.about(gap*float64(kernel+1)/130, 0.1)
	if j.random.IntN(100) == 0 {
		l.Stack, l.StackWeight = recorder.Stack{Frames: j.paths[1+kernel*3+j.random.IntN(3)]}, 100
	}
	return l
}

func (j *job) emitLaunches(second, rate int) {
	gap := 1e9 / float64(rate)
	for i := range rate {
		j.Emit(j.nextLaunch(j.At(time.Duration(second)*time.Second+time.Duration(gap*(float64(i)+j.random.Float64()/2))), gap))
		if i%50_000 == 49_999 {
			_ = j.Flush() // made-up time passes faster than the writer could follow
		}
	}
}

func (j *job) run(from, to, threads, launches int) {
	for second := from; second < to; second++ {
		j.emitSamples(second, threads)
		j.emitLaunches(second, launches)
		j.Advance(time.Duration(second+1) * time.Second)
	}
}

func TestAKernelTakesAtMost20Bytes(t *testing.T) {
	for _, c := range []struct{ ranks, rate, seconds int }{{1, 500, 60}, {1, 400_000, 1}, {8, 40_000, 10}} {
		j := newJob(t)
		j.ranks = make([]recorder.Launch, c.ranks)
		j.run(0, c.seconds, 0, c.rate)
		o := j.Finish().Overview()
		each := float64(o.Size) / float64(o.Launches)
		t.Logf("%.1f bytes a kernel for %+v", each, c)
		if each > 20 || o.Launches != int64(c.rate*c.seconds) {
			t.Errorf("%d launches take %d bytes", o.Launches, o.Size)
		}
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Every step has code, threads and processes of its own, which nothing may hold on to.
func TestMemoryStaysFlatOverDays(t *testing.T) {
	const step = 10 * time.Minute
	r := rectest.New(t, recorder.Options{})
	live := r.Follow()
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			at := time.Duration(i) * step
			r.Emit(&recorder.Process{PID: i})
			for n := range 50 {
				r.Sample(at, fmt.Sprintf("main;generated %d;%0200d", i, n))
			}
			r.Emit(&recorder.Exit{PID: i})
			r.Advance(at + step)
			must(t, live.Refresh())
			if total := live.Profile(query.Filter{From: r.At(at)}, query.CPU).Total; total != 50 {
				t.Fatalf("step %d has %d samples", i, total)
			}
		}
		return heapInUse()
	}
	const twoDays = int(48 * time.Hour / step)
	if early, late := heapAfter(0, twoDays), heapAfter(twoDays, 2*twoDays); late-early > 512<<10 {
		t.Errorf("the heap grew from %d to %d bytes", early, late)
	}
}

func firstScreen(s *query.Session, f query.Filter) (samples, launches int64) {
	s.Activity(f, 160)
	s.Series(recorder.JobCPU, "", 0, f, 20)
	return s.Profile(f, query.CPU).Flame(query.FlameOptions{}).Total, s.Launches(f).Count
}

// BenchmarkHour is an hour of 16 busy threads at 99 Hz and 5,000 launches a second.
func BenchmarkHour(b *testing.B) {
	j := newJob(b)
	j.run(0, 3600, 16, 5000)
	size := j.Finish().Overview().Size
	open := func(f query.Filter, atLeast int64) func(*testing.B) {
		return func(b *testing.B) {
			defer testenv.ReportCPU(b)()
			for b.Loop() {
				s, err := query.Open(j.Path)
				must(b, err)
				if samples, launches := firstScreen(s, f); samples < atLeast*16*99 || launches < atLeast*5000 {
					b.Fatalf("%d samples and %d launches", samples, launches)
				}
				must(b, s.Close())
			}
			b.ReportMetric(float64(size)/1e6, "MB")
		}
	}
	b.Run("whole", open(query.Filter{}, 3600))
	b.Run("30s", open(query.Filter{From: j.At(1000 * time.Second), To: j.At(1030 * time.Second)}, 29))
	must(b, os.Truncate(j.Path, size-size/40))
	b.Run("cut", open(query.Filter{}, 3400))
}

// BenchmarkRefresh is what a live screen does twice a second, for the last 30 s.
func BenchmarkRefresh(b *testing.B) {
	j := newJob(b)
	j.run(0, 90, 16, 5000)
	live := j.Follow()
	defer testenv.ReportCPU(b)()
	for b.Loop() {
		must(b, live.Refresh())
		firstScreen(live, query.Filter{From: j.At(60 * time.Second)})
	}
}

// BenchmarkEmit reports in ns/op what the caller waits for, and in cpu-ns/op that with the encoding and writing.
func BenchmarkEmit(b *testing.B) {
	const batch = 8192
	for _, kind := range []string{"launch", "sample"} {
		b.Run(kind, func(b *testing.B) {
			j := newJob(b)
			events := make([]recorder.Event, batch)
			for i := range events {
				if at := j.At(time.Duration(i) * 2500); kind == "launch" {
					events[i] = new(*j.nextLaunch(at, 2500))
				} else {
					events[i] = &recorder.Sample{Time: at, Stack: j.stack()}
				}
			}
			defer testenv.ReportCPU(b)()
			for i := 0; b.Loop(); i++ {
				if j.Emit(events[i%batch]); i%batch == batch-1 {
					b.StopTimer()
					must(b, j.Flush())
					b.StartTimer()
				}
			}
		})
	}
}
