package ui

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/recorder"
)

// BenchmarkZoom takes each key from the press to the drawn screen, on ten million launches in 200 s: down to
// microseconds and back, with pans at every scale.
func BenchmarkZoom(b *testing.B) {
	job := newTraining(b, 1)
	names := make([]string, 200)
	for i := range names {
		names[i] = fmt.Sprint("kernel_", i)
	}
	for range 200 {
		for i := range 50_000 {
			at := job.now() + recorder.Time(20_000*i+job.random.IntN(999))
			job.Emit(&recorder.Launch{
				Name: names[i%len(names)], PID: rootPID, TID: rootPID + i/1000%2, GPU: uuid(0), Stream: uint32(7 + i%4),
				Entry: at, Exit: at + recorder.Time(4000+job.random.IntN(999)), Start: at + 9000, End: at + recorder.Time(20_000+job.random.IntN(50_000)),
			})
		}
		job.steps(rootPID, 1)
		_ = job.Flush()
	}
	s := show(b, 160, 48, Config{Session: job.replay()})
	timed := func(key string) float64 {
		began := time.Now()
		s.press(key).model.View()
		return time.Since(began).Seconds() * 1000
	}
	first := timed("7")
	s.want("stream 10").press("left")
	var took []float64
	for b.Loop() {
		for _, key := range strings.Split(strings.Repeat("wdda", 26)+strings.Repeat("saad", 26)+"0", "") {
			took = append(took, timed(key))
		}
	}
	slices.Sort(took)
	b.ReportMetric(first, "first-ms")
	b.ReportMetric(took[len(took)/2], "median-ms")
	b.ReportMetric(took[len(took)-1], "worst-ms")
}
