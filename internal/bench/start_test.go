package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"xtop/internal/bench/measure"
	"xtop/internal/testenv"
)

// BenchmarkVersion times a static xtop from its start to its end, in turns with true(1).
func BenchmarkVersion(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "xtop")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "xtop")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	milliseconds := func(path string) float64 {
		start := time.Now()
		if err := exec.Command(path, "version").Run(); err != nil {
			b.Fatal(err)
		}
		return time.Since(start).Seconds() * 1e3
	}
	nothing := testenv.Tool(b, "true")
	var ours, control []float64
	for b.Loop() {
		ours, control = append(ours, milliseconds(binary)), append(control, milliseconds(nothing))
	}
	b.ReportMetric(measure.Median(ours), "median-ms")
	b.ReportMetric(slices.Max(ours), "worst-ms")
	b.ReportMetric(measure.Median(control), "true-ms")
}
