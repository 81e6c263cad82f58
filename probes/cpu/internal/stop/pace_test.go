package stop

import (
	"testing"
	"time"
)

func TestPaceKeepsStallsToTheBudget(t *testing.T) {
	const asked = 10 * time.Millisecond
	for _, c := range []struct {
		budget      float64
		stall, want time.Duration
		hz          int
	}{
		{0.01, 50 * time.Microsecond, asked, 100},
		{0.01, 400 * time.Microsecond, 40 * time.Millisecond, 25},
		{0.01, time.Minute, slowest, 1},
		{0, time.Second, asked, 100},
	} {
		p := pace{asked: asked, budget: c.budget}
		p.add(time.Hour, c.want)
		for range 20 {
			p.add(c.stall, c.want)
		}
		if got, hz := p.period(), p.shownHz(100); got != c.want || hz != c.hz {
			t.Errorf("%+v: the period is %v, shown as %d Hz", c, got, hz)
		}
	}
}

func TestOneSlowStopDoesNotLowerTheRate(t *testing.T) {
	p := pace{asked: 10 * time.Millisecond, budget: 0.01}
	p.add(20*time.Millisecond, p.asked)
	for range 40 {
		if got := p.period(); got != p.asked {
			t.Fatalf("after %d stops the period is %v", p.count, got)
		}
		p.add(20*time.Microsecond, p.asked)
	}
}
