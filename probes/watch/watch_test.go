package watch

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"xtop/recorder"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"counter":                {name: "counter", expression: "counter"},
		"libc:a::b.c[1], rw,u16": {name: "libc:a::b.c[1]", library: "libc", expression: "a::b.c[1]", access: reads | writes, size: 2, kind: recorder.Unsigned},
		"pool<int, 4>::used":     {name: "pool<int, 4>::used", expression: "pool<int, 4>::used"},
		"p->length,r":            {name: "p->length", expression: "p->length", access: reads},
		"0X40a0,12":              {name: "0X40a0", address: 0x40a0, size: 12},
	} {
		if got, err := Parse(text); got != want {
			t.Errorf("Parse(%q) = %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", ",8", "lib:", "a,", "a,b", "a,0", "a,r,w", "a,8,u8", "a,f16", "0x10", "4096,8", "0x0,8", "0xffffffff81000000,8"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %+v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("libc:a<b,c>.d,rw,8")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Parse(text); err == nil && s.expression == "" && (s.address == 0 || s.size == 0) {
			t.Errorf("Parse(%q) = %+v", text, s)
		}
	})
}

func TestPiecesCoverExactly(t *testing.T) {
	if got := pieces(0x1003, 14); !slices.Equal(got, []piece{{0x1003, 1}, {0x1004, 4}, {0x1008, 8}, {0x1010, 1}}) {
		t.Errorf("got %x", got)
	}
	if got := pieces(0x1000, math.MaxUint64); len(got) != Registers+1 {
		t.Errorf("got %d pieces", len(got))
	}
}

// Two simulated threads hit at 3:1, fast enough for the traps to slow the first much more than the second.
func TestWindowsKeepTheBudgetAndTheShares(t *testing.T) {
	const cost, open, budget = 10 * time.Microsecond, 2 * time.Millisecond, 0.02
	between, random := []time.Duration{15 * time.Microsecond, 45 * time.Microsecond}, rand.New(rand.NewPCG(1, 2))
	p := pace{budget: budget, credit: fullCredit}
	if p.spend(time.Second, 10*time.Millisecond); p.gap != 0 {
		t.Fatal("windows began within the budget")
	}
	p.spend(200*time.Millisecond, 80*time.Millisecond)
	var elapsed, spent time.Duration
	var truth, estimate [2]float64
	for elapsed < time.Minute && p.gap > 0 {
		var shares [2]float64
		for i, work := range between {
			hits := math.Floor(float64(open)/float64(work+cost) + random.Float64())
			shares[i] = hits * float64(cost) / float64(open)
			truth[i] += hits + float64(p.gap)/float64(work)
			estimate[i] += hits * weight(p.gap, open, shares[i])
		}
		elapsed, spent = elapsed+p.gap+open, spent+time.Duration(shares[0]*float64(open))
		p.window(p.gap, open, shares[0], 0)
	}
	if used := float64(spent) / float64(elapsed); elapsed < time.Minute || used > budget || used < budget*0.9 {
		t.Errorf("traps took %.2f%% of %v", 100*used, elapsed)
	}
	for i := range truth {
		if math.Abs(estimate[i]/truth[i]-1) > 0.01 {
			t.Errorf("thread %d had %.0f hits, estimated as %.0f", i, truth[i], estimate[i])
		}
	}
	for range 100 {
		if p.window(p.gap, open, 0, 0); p.gap == 0 {
			return
		}
	}
	t.Error("the watchpoint stays out although the variable has gone quiet")
}
