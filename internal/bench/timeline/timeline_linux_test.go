package timeline

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"xtop/internal/bench/measure"
	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func build(b *testing.B) measure.Xtop {
	return must(measure.Build(os.Getenv("XTOP_TEST_BINARY"), b.TempDir()))
}

// writeRank records five minutes of training on a node of its own. Each second has 600 timed launches of 100 kernels, 100
// samples and 50 waits, among 3,000 stacks of 100 frames, and 4 steps.
func writeRank(path string, rank int) error {
	const start, pid = recorder.Time(time.Hour), 4000
	var clock atomic.Int64
	clock.Store(int64(start))
	w, err := recorder.Create(path, recorder.Options{
		Host: fmt.Sprint("node", rank), Target: "train.py", PID: pid, Wall: time.Unix(1e9, 0), Clock: func() recorder.Time { return recorder.Time(clock.Load()) },
	})
	if err != nil {
		return err
	}
	random, symbols, frames := rand.New(rand.NewPCG(1, uint64(rank))), make([]recorder.Symbol, 5000), make([]recorder.Frame, 100)
	for i := range symbols {
		symbols[i].Name = fmt.Sprintf("at::native::(anonymous namespace)::function_%d<float, c10::BFloat16>", i)
	}
	stack := func() recorder.Stack {
		n := random.IntN(3000)
		for depth := range frames { // the outer frames are shared
			frames[depth].Symbol = &symbols[((n>>min(depth/4, 12))*37+depth*101)%len(symbols)]
		}
		return recorder.Stack{Frames: frames}
	}
	w.Emit(&recorder.Process{PID: pid, Name: "python", Rank: rank})
	for now := start; now < start.Add(5*time.Minute); now = now.Add(time.Second) {
		for i := range time.Duration(600) {
			at := now.Add(i*time.Second/600 + time.Duration(random.IntN(9999)))
			l := recorder.Launch{Name: symbols[i%100].Name, PID: pid, TID: pid, Stream: 7, Entry: at, Exit: at + recorder.Time(4000+random.IntN(999)), Start: at + 9000, End: at + recorder.Time(1_000_000+random.IntN(99999))}
			if i%20 == 0 {
				l.Stack, l.StackWeight = stack(), 20
			}
			if w.Emit(&l); i%6 == 0 {
				w.Emit(&recorder.Sample{Time: at, PID: pid, TID: pid, Period: 10 * time.Millisecond, Stack: stack()})
			}
			if i%12 == 0 {
				w.Emit(&recorder.Wait{Time: at, PID: pid, TID: pid, Blocked: time.Millisecond, Reason: recorder.WaitLock, Stack: stack()})
			}
			if i%150 == 0 {
				w.Emit(&recorder.Span{Kind: recorder.SpanStep, Name: "step", PID: pid, TID: pid, Start: at, End: at.Add(249 * time.Millisecond)})
			}
		}
		w.Emit(&recorder.ThreadTimes{Time: now.Add(time.Second), PID: pid, TID: pid, Running: 950 * time.Millisecond, Blocked: 50 * time.Millisecond})
		clock.Store(int64(now.Add(time.Second)))
		if err := w.Flush(); err != nil {
			return err
		}
	}
	return w.Close()
}

// BenchmarkRanks opens 64 recordings as one. XTOP_BENCH_DIR keeps them from one run to the next.
func BenchmarkRanks(b *testing.B) {
	xtop, dir := build(b), cmp.Or(os.Getenv("XTOP_BENCH_DIR"), b.TempDir())
	var paths []string
	var size int64
	for rank := range 64 {
		path := filepath.Join(dir, fmt.Sprintf("rank%d.xtop", rank))
		if _, err := os.Stat(path); err != nil {
			must(0, writeRank(path, rank))
		}
		paths, size = append(paths, path), size+must(os.Stat(path)).Size()
	}
	fmt.Printf("%d MB in 64 files\n", size>>20)
	graph := measure.Step{Frame: regexp.MustCompile(`1,920,000 samples`)}
	for name, steps := range map[string][]measure.Step{
		"first flame graph": {graph}, "Timeline": {graph, {Keys: "7", Frame: regexp.MustCompile(`rank 9,`)}},
		"zoom": {graph, {Keys: "7", Frame: regexp.MustCompile(`rank 9,`)}, {Keys: "w", Frame: regexp.MustCompile(`01:15 to 03:45|01:14 to 03:44`)}},
	} {
		cmd := xtop.Command(append([]string{"replay"}, paths...)...)
		took := must(measure.LastStep(cmd, steps...))
		fmt.Printf("%s: %v, %d MB\n", name, took.Round(time.Millisecond), measure.UsageOf(cmd, time.Now()).PeakRSS>>20)
	}
	cmd := xtop.Command(append([]string{"report", "--view", "findings"}, paths...)...)
	took := must(measure.Timed(cmd))
	fmt.Printf("report of findings: %v, %d MB\n", took.Round(time.Millisecond), measure.UsageOf(cmd, time.Now()).PeakRSS>>20)
}

// BenchmarkFlight records two like jobs on the fake driver for 100 s, one with --flight.
func BenchmarkFlight(b *testing.B) {
	xtop, driver := build(b), testenv.FakeDriver(b)
	var programs []*measure.Program
	var recorders []*measure.Recorder
	for _, flags := range [][]string{nil, {"--flight"}} {
		cmd := exec.Command("python3", testenv.Path(b, "testdata/spans/steps.py"))
		cmd.Env = driver.Command().Env
		p := must(measure.Start(cmd))
		defer p.Kill()
		r := must(xtop.Record(filepath.Join(b.TempDir(), "run.xtop"), p.PID, flags...))
		must(0, r.AwaitProbe("cuda"))
		must(0, p.Send("2500"))
		programs, recorders = append(programs, p), append(recorders, r)
	}
	for i, r := range recorders {
		must(programs[i].Line())
		must(r.Stop())
		s := must(query.Open(r.File))
		all, whole := s.Spans(query.Filter{}), 0
		for _, span := range all.Rows {
			if span.Slow && s.Launches(query.Filter{From: span.Start, To: span.End}).Timed >= 60 {
				whole++
			}
		}
		fmt.Printf("%v: %d bytes, %d steps, %d slow, %d of them with every launch\n", r.Args[6:], s.Overview().Size, len(all.Rows), all.Groups[0].SlowCount, whole)
		must(0, s.Close())
	}
}

// BenchmarkLiveFinding starts a fault at some moment while the Timeline tab is up, and waits for its finding there.
func BenchmarkLiveFinding(b *testing.B) {
	xtop := build(b)
	for _, kind := range []string{"gil", "gc", "page-faults"} {
		var delays []time.Duration
		for range 4 {
			p := must(measure.Start(exec.Command("python3", "-B", testenv.Path(b, "testdata/findings/host.py"))))
			var began atomic.Int64
			time.AfterFunc(3*time.Second+rand.N(time.Second), func() {
				began.Store(time.Now().UnixNano())
				_ = p.Send(kind + " 10") // if it fails, no finding comes
			})
			must(measure.LastStep(xtop.Command("attach", strconv.Itoa(p.PID)), measure.Step{Frame: regexp.MustCompile(`Flame`)}, measure.Step{
				Keys: "7", Frame: regexp.MustCompile(kind + ` +\d`),
				Seen: func() { delays = append(delays, time.Since(time.Unix(0, began.Load())).Round(10*time.Millisecond)) },
			}))
			p.Kill()
		}
		slices.Sort(delays)
		fmt.Println(kind, delays)
	}
}
