package perf

import (
	"testing"
	"time"
)

func TestShortfallIsReportedOnceItIsNotChance(t *testing.T) {
	const period = 10 * time.Millisecond
	for _, c := range []struct{ due, sampled, want time.Duration }{
		{50 * time.Millisecond, 0, 0},
		{time.Second, 800 * time.Millisecond, 0},
		{time.Second, 2 * time.Second, 0},
		{time.Second, 20 * time.Millisecond, 980 * time.Millisecond},
		{20 * time.Second, 14 * time.Second, 6 * time.Second},
	} {
		a := account{due: c.due, sampled: c.sampled}
		if got, again := a.shortfall(period), a.shortfall(period); got != c.want || again != 0 {
			t.Errorf("%v sampled of %v: missing %v and then %v, want %v once", c.sampled, c.due, got, again, c.want)
		}
	}
}
