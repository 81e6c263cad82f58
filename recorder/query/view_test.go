package query_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"xtop/recorder"
	"xtop/recorder/internal/rectest"
	"xtop/recorder/internal/wire"
	"xtop/recorder/query"
)

func profileOf(t *testing.T, counts map[string]int) *query.Profile {
	r := rectest.New(t, recorder.Options{})
	for stack, n := range counts {
		for range n {
			r.Sample(0, stack)
		}
	}
	return r.Finish().Profile(query.Filter{}, query.CPU)
}

var recursive = map[string]int{"main;_eval;walk;_eval;walk;leaf": 4, "main;leaf": 2, "main;walk": 1, "_start;_eval": 8}

func TestFlameOptions(t *testing.T) {
	p := profileOf(t, recursive)
	for _, c := range []struct {
		options query.FlameOptions
		want    map[string]int64
	}{
		{query.FlameOptions{}, map[string]int64{"main;walk;walk;leaf": 4, "main;leaf": 2, "main;walk": 1, "_eval": 8}},
		{query.FlameOptions{Interpreter: true}, map[string]int64{"main;_eval;walk;_eval;walk;leaf": 4, "main;leaf": 2, "main;walk": 1, "_start;_eval": 8}},
		{query.FlameOptions{FoldRecursion: true}, map[string]int64{"main;walk;leaf": 4, "main;leaf": 2, "main;walk": 1, "_eval": 8}},
		{query.FlameOptions{Invert: true}, map[string]int64{"leaf;walk;walk;main": 4, "leaf;main": 2, "walk;main": 1, "_eval": 8}},
		{query.FlameOptions{Hide: []string{"walk", "_eval"}}, map[string]int64{"main;leaf": 6, "main": 1}},
	} {
		root := p.Flame(c.options)
		if got := rectest.Paths(root); !maps.Equal(got, c.want) || root.Total != 15 || root.Name != "all" {
			t.Errorf("%+v gives %v of %d, want %v of 15", c.options, got, root.Total, c.want)
		}
		if !slices.IsSortedFunc(root.Children, func(a, b *query.Node) int { return strings.Compare(a.Name, b.Name) }) {
			t.Errorf("%+v: children are not by name", c.options)
		}
	}
}

func describe(rows []query.Row) string {
	var parts []string
	for _, r := range rows {
		parts = append(parts, fmt.Sprintf("%s %d/%d", r.Name, r.Self, r.Total))
	}
	return strings.Join(parts, ", ")
}

func TestRecursionCountsEachStackOnce(t *testing.T) {
	p, options := profileOf(t, recursive), query.FlameOptions{}
	callers, callees := p.Neighbours(query.Function{Name: "walk"}, options)
	for _, c := range [][2]string{
		{describe(p.Top(options)), "_eval 8/8, leaf 6/6, walk 1/5, main 0/7"},
		{describe(callers), "main 1/5, walk 0/4"},
		{describe(callees), "leaf 4/4, walk 0/4"},
		{fmt.Sprint(p.Search(regexp.MustCompile("walk|leaf"), options)), "{2 7}"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestPythonFunctionsMergeByFileAndNotByLine(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	for _, s := range []recorder.Symbol{{File: "a.py", Line: 1}, {File: "a.py", Line: 2}, {File: "a.py", Line: 2}, {File: "b.py", Line: 1}} {
		s.Kind, s.Name = recorder.FramePython, "forward"
		r.Emit(&recorder.Sample{Stack: recorder.Stack{Frames: []recorder.Frame{{Symbol: &s}}}})
	}
	p := r.Finish().Profile(query.Filter{}, query.CPU)
	if n := p.Flame(query.FlameOptions{}).Children; len(n) != 2 || n[0].File != "a.py" || n[0].Total != 3 || n[0].Place.Line != 2 {
		t.Errorf("by function: %+v", n)
	}
	if n := p.Flame(query.FlameOptions{Lines: true}).Children; len(n) != 3 || n[1].Line != 2 || n[1].Total != 2 {
		t.Errorf("by line: %+v", n)
	}
}

func TestCutStacksAreMarkedAndCounted(t *testing.T) {
	r := rectest.New(t, recorder.Options{})
	cut := rectest.Stack("work")
	cut.Cut = recorder.CutNoUnwindInfo
	for _, stack := range []recorder.Stack{rectest.Stack("work"), cut, {}, rectest.Stack(strings.Repeat("deep;", wire.MaxDepth) + "leaf")} {
		r.Emit(&recorder.Sample{Stack: stack})
	}
	p := r.Finish().Profile(query.Filter{}, query.CPU)
	wantPaths := map[string]int64{
		"work": 1, "[stack cut: no unwind information];work": 1, "[stack cut: unknown code]": 1, "[stack cut: too deep];deep;leaf": 1,
	}
	wantCuts := map[recorder.Cut]int64{recorder.CutNoUnwindInfo: 1, recorder.CutUnknownCode: 1, recorder.CutTooDeep: 1}
	if got := rectest.Paths(p.Flame(query.FlameOptions{FoldRecursion: true})); !maps.Equal(got, wantPaths) || !maps.Equal(p.Cuts, wantCuts) || p.Complete != 1 {
		t.Errorf("stacks %v, cuts %v, %d complete", got, p.Cuts, p.Complete)
	}
}

func TestHugeProfilesKeepTheirTotal(t *testing.T) {
	query.LimitTrees(t, 4, 4)
	r := rectest.New(t, recorder.Options{})
	for _, stack := range []string{"main;a;b", "main;a;b", "main;a;c;d"} {
		r.Sample(0, stack)
	}
	p := r.Finish().Profile(query.Filter{}, query.CPU)
	for invert, want := range map[bool]map[string]int64{
		false: {"main;a;b": 2, "main;a;[too many call paths]": 1},
		true:  {"b;a;main": 2, "[too many call paths]": 1},
	} {
		if got := rectest.Paths(p.Flame(query.FlameOptions{Invert: invert})); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
