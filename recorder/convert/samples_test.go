package convert_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/query"
)

// samples returns the files of other projects that match a pattern.
func samples(t *testing.T, pattern string) []string {
	t.Helper()
	dir := os.Getenv("XTOP_TEST_DATA")
	if dir == "" {
		t.Skip("needs XTOP_TEST_DATA")
	}
	paths, _ := filepath.Glob(filepath.Join(dir, "profiles", pattern))
	if len(paths) == 0 {
		t.Fatalf("no %s under %s", pattern, dir)
	}
	return paths
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestSamplesGiveTheirUpstreamResults(t *testing.T) {
	suffixes, stem := regexp.MustCompile(`_\[[kji]\]`), regexp.MustCompile(`-collapsed(-all)?\.txt$`)
	compared := 0
	for _, path := range samples(t, "*/*-collapsed*.txt") {
		upstream, err := os.ReadFile(path)
		must(t, err)
		if got := export(t, open(t, convert.OpenOptions{}, path), "folded", query.CPU); !slices.Equal(sortedLines(got), sortedLines(string(upstream))) {
			t.Errorf("%s changed in a round trip", path)
		}
		source := stem.ReplaceAllString(path, ".txt")
		script, err := os.ReadFile(source)
		if err != nil || source == path {
			continue
		}
		compared++
		// stackcollapse-perf.pl loses a last sample that no blank line follows.
		if strings.Contains(path, "FlameGraph") && !bytes.HasSuffix(script, []byte("\n\n")) {
			whole := open(t, convert.OpenOptions{}, source).Overview().Samples
			script = script[:bytes.LastIndex(script, []byte("\n\n"))]
			if rest := imported(t, string(script)).Overview().Samples; whole != rest+1 {
				t.Errorf("%s has %d samples, and %d without its last", source, whole, rest)
			}
		}
		got, want := export(t, imported(t, string(script)), "folded", query.CPU), suffixes.ReplaceAllString(string(upstream), "")
		if !slices.Equal(sortedLines(got), sortedLines(want)) {
			t.Errorf("%s gives\n%s", source, got)
		}
	}
	if compared != 8 {
		t.Errorf("compared %d perf script files", compared)
	}
}

type torchTotal struct {
	Name, Device string
	Count        int64
	CPU          float64 `json:"self_cpu_us"`
	GPU          float64 `json:"self_gpu_us"`
}

// torchTrace opens a trace that testdata/gpu/torch_trace.py wrote, with the profiler's own key_averages.
func torchTrace(t *testing.T, name string) (s *query.Session, totals []torchTotal) {
	t.Helper()
	stem := testenv.Path(t, "testdata/profiles/h200-torch-"+name)
	f, err := os.Open(stem + ".totals.json.gz")
	must(t, err)
	defer f.Close()
	r, err := gzip.NewReader(f)
	must(t, err)
	must(t, json.NewDecoder(r).Decode(&totals))
	return open(t, convert.OpenOptions{}, stem+".json.gz"), totals
}

func TestTorchKernelsAreTheProfilersOwn(t *testing.T) {
	s, totals := torchTrace(t, "graph")
	table := s.Launches(query.Filter{})
	var count int64
	for _, row := range table.Rows {
		if row.Kind == recorder.LaunchSync || row.Kind == recorder.LaunchGraph {
			continue
		}
		count += row.Count
		i := slices.IndexFunc(totals, func(total torchTotal) bool { return total.Name == row.Name })
		if i < 0 || totals[i].Count != row.Count || math.Abs(1000*totals[i].GPU-float64(row.Run.Total)) > 1 || row.Wait.Records != row.Count {
			t.Errorf("%s: %d in %s, and the profiler has %+v", row.Name, row.Count, row.Run.Total, totals[max(0, i)])
		}
	}
	if p := s.Profile(query.Filter{}, query.GPU); count != 84 || p.Total != int64(table.RunTotal) || p.Estimated {
		t.Errorf("%d launches, and %d ns in stacks of %s", count, p.Total, table.RunTotal)
	}
	stacks := export(t, s, "folded", query.GPU)
	if !regexp.MustCompile(`torch_trace.py:\d+\);ProfilerStep;forward;.*aten::addmm;cu\w+;.*gemm`).MatchString(stacks) || strings.Contains(stacks, " at 0x") {
		t.Errorf("the stacks of kernels are\n%s", stacks)
	}
	steps := 0
	s.EachSpan(query.Filter{}, func(span query.Span) {
		if span.Kind == recorder.SpanStep {
			steps++
		}
	})
	if o := s.Overview(); steps != 3 || o.GPUs[0].Name != "NVIDIA H200" || !o.Wall.After(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)) {
		t.Errorf("%d steps in %+v", steps, o)
	}
}

func TestTorchOperatorsAreTheProfilersOwn(t *testing.T) {
	s, totals := torchTrace(t, "ops")
	self := map[string]int64{}
	for _, row := range s.Profile(query.Filter{}, query.CPU).Top(query.FlameOptions{}) {
		self[row.Name] = row.Self
	}
	compared := 0
	for _, total := range totals {
		if total.Device == "CPU" && (strings.HasPrefix(total.Name, "aten::") || strings.HasPrefix(total.Name, "cuda")) {
			if compared++; math.Abs(1000*total.CPU-float64(self[total.Name])) > 2 {
				t.Errorf("%s took %d ns itself, and the profiler says %.3f µs", total.Name, self[total.Name], total.CPU)
			}
		}
	}
	if compared < 20 {
		t.Errorf("compared %d operators", compared)
	}
}
