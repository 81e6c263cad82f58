package cpu_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/probes/cpu/internal/cputime"
	"xtop/recorder"
)

type counter struct{ samples, first atomic.Int64 }

func (c *counter) Emit(e recorder.Event) {
	if _, ok := e.(*recorder.Sample); ok && c.samples.Add(1) == 1 {
		c.first.Store(int64(recorder.Now()))
	}
}

func ownCPU() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts)
	return time.Duration(ts.Nano())
}

// BenchmarkCost reports what each source costs xtop at the default rate. An operation is a second of sampling.
func BenchmarkCost(b *testing.B) {
	for _, toy := range []struct {
		name    string
		command []string
	}{
		{"c", []string{testenv.Toys[0].Build(b)}},
		{"python", python(b, "split/split.py")},
		{"python-50-deep", python(b, "split/split.py", "50")},
		{"python-200-idle-threads", python(b, "cpu/sleepers.py")},
	} {
		for _, source := range []cpu.Source{cpu.EBPF, cpu.Perf, cpu.Stop} {
			b.Run(toy.name+"/"+string(source), func(b *testing.B) {
				need(b, source)
				measureCost(b, source, startToy(b, toy.command...))
			})
		}
	}
}

func measureCost(b *testing.B, source cpu.Source, toy *toy) {
	job, err := target.NewJob(toy.PID)
	if err != nil {
		b.Fatal(err)
	}
	resolver := stacks.NewResolver()
	defer resolver.Close()
	var sink counter
	ctx, cancel := context.WithCancel(b.Context())
	ended := make(chan error)
	start := recorder.Now()
	go func() {
		ended <- cpu.Run(ctx, cpu.Config{Job: job, Stacks: resolver, Sink: &sink, Source: source, Budget: 0.01})
	}()
	time.Sleep(2500 * time.Millisecond) // past the start, when each sample is read at once

	own, samples := ownCPU(), sink.samples.Load()
	before, _ := cputime.Total(toy.Process)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	own, samples = ownCPU()-own, sink.samples.Load()-samples
	after, _ := cputime.Total(toy.Process)
	cancel()
	if err := <-ended; err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*float64(own)/float64(after-before), "%-of-busy-core")
	b.ReportMetric(float64(samples)/(after-before).Seconds(), "Hz")
	b.ReportMetric(recorder.Time(sink.first.Load()).Sub(start).Seconds()*1000, "ms-to-first-sample")
}
