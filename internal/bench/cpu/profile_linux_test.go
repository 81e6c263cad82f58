package main

import (
	"maps"
	"testing"
)

func TestSplitCountsEachToolsNames(t *testing.T) {
	p, err := parseFolded(`main.root_loop;main.w60;main.spin 30
split::root_loop;split::w60::h0123 20
root_loop (split.py:47);w30 (split.py:21) 30
root_loop;w10 10
not_root_loop;w600;raw10 10
`)
	if err != nil {
		t.Fatal(err)
	}
	if text, worst := p.split(); text != "50.0 / 30.0 / 10.0" || worst != 10 {
		t.Errorf("the split is %s, off by %v", text, worst)
	}
	if n := p.under(function("root_loop")); n != 90 {
		t.Errorf("%d samples are under the root, want 90", n)
	}
}

func TestPerfSamplesWithoutFramesCount(t *testing.T) {
	got := parsePerfScript("  71 \n\t    11a0 spin\n\t    11f0 w60\n\n  71 \n\n  71 \n\t    11a4 spin\n\t    11f0 w60\n\n")
	if want := (profile{"w60;spin": 2, "": 1}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
