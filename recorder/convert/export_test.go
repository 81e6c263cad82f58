package convert_test

import (
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/convert"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/query"
)

func export(tb testing.TB, s *query.Session, name string, weight query.Weight) string {
	tb.Helper()
	return exportPart(tb, s, name, convert.Selection{Weight: weight})
}

func exportPart(tb testing.TB, s *query.Session, name string, sel convert.Selection) string {
	tb.Helper()
	format, err := convert.FormatNamed(name)
	must(tb, err)
	var out strings.Builder
	_, err = format.Export(&out, s, sel)
	must(tb, err)
	return out.String()
}

func training(tb testing.TB) *query.Session {
	return rectest.Open(tb, testenv.Path(tb, "testdata/recordings/h200-pytorch-train.xtop"))
}

func TestRoundTripsKeepEveryStack(t *testing.T) {
	s := training(t)
	for _, weight := range []query.Weight{query.CPU, query.GPU} {
		original := s.Profile(query.Filter{}, weight)
		want := rectest.Paths(original.Flame(query.FlameOptions{}))
		for _, format := range []string{"pprof", "speedscope", "folded"} {
			back := imported(t, export(t, s, format, weight))
			if format == "folded" && weight == query.GPU { // in microseconds
				if got := back.Overview().Samples; got != (original.Total+500)/1000 {
					t.Errorf("folded has %d µs of %d ns", got, original.Total)
				}
			} else if got := rectest.CPUPaths(back, query.Filter{}); !maps.Equal(got, want) || len(got) < 50 {
				t.Errorf("%s of %s has %d stacks, want the same %d", format, weight, len(got), len(want))
			}
			if got := back.Profile(query.Filter{}, query.CPU).CPUTime; format == "pprof" && got != original.CPUTime {
				t.Errorf("pprof has %s of CPU, want %s", got, original.CPUTime)
			}
		}
	}
}

func TestExportsHeedTheRangeAndKeepHiddenWeight(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	r.Sample(time.Second, "early")
	r.Sample(3*time.Second, "a;b")
	r.Sample(3*time.Second, "a")
	s := r.Finish()
	sel := convert.Selection{Filter: query.Filter{From: r.At(2 * time.Second)}, Shape: query.FlameOptions{Hide: []string{"a"}}}
	for _, format := range []string{"pprof", "speedscope", "folded"} {
		wantPaths(t, imported(t, exportPart(t, s, format, sel)), query.Filter{}, map[string]int64{"b": 1, "[hidden]": 1})
	}
	for _, format := range convert.Formats() {
		why, err := format.Export(&strings.Builder{}, s, convert.Selection{Filter: query.Filter{PIDs: []int{8}}})
		if err != nil || !strings.Contains(why, "No CPU samples from the selected") {
			t.Errorf("an empty %s: %q, %v", format.Name, why, err)
		}
	}
}

// The recording was made in the arm64 guest of .ci/vm, and the stacks beside it were exported there.
func TestRecordingFromARM64GivesTheSameStacks(t *testing.T) {
	path := testenv.Path(t, "testdata/recordings/arm64/toy")
	want, err := os.ReadFile(path + ".folded")
	must(t, err)
	if got := export(t, rectest.Open(t, path+".xtop"), "folded", query.CPU); got != string(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
