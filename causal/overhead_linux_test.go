package causal

import (
	"math"
	"testing"
	"time"

	"xtop/recorder"
)

// A unit takes 100 µs, and hooks add 25. Half of a region of 40 µs is removed, which is a gain of 25%.
func TestTheHooksTimeIsDiscounted(t *testing.T) {
	for _, inRegion := range []float64{0, 0.4, 1} {
		baseline := measurement{units: 1000, virtual: 125 * time.Millisecond}
		trial := measurement{units: 2000, virtual: time.Duration(2 * (125 - (40+25*inRegion)/2) * float64(time.Millisecond))}
		discountHooks(&baseline, &trial, 0.2, inRegion/2)
		if gain := 2*float64(baseline.virtual)/float64(trial.virtual) - 1; math.Abs(gain-0.25) > 1e-6 {
			t.Errorf("with %v of the hooks in the region, the gain is %v", inRegion, gain)
		}
	}
}

func TestTheHooksShareIsOfTheThreadsThatTheySlow(t *testing.T) {
	var h hookTime
	hook := recorder.Stack{Frames: []recorder.Frame{{}, {Symbol: &recorder.Symbol{Name: "[xtop hook]"}}}}
	add := func(at recorder.Time, tid, samples int, stack recorder.Stack) {
		h.add(&recorder.Sample{Time: at, TID: tid, Period: time.Duration(samples) * time.Hour, Stack: stack})
	}
	end := h.begin()
	during := h.windows[0].from
	add(during, 1, 8, recorder.Stack{})
	add(during, 2, 30, recorder.Stack{})
	end()
	h.windows[0].to++ // a coarse clock may not have moved
	add(during, 1, 2, hook)
	add(h.windows[0].to, 1, 50, hook) // a pause
	if share := h.share(); share != 0.2 || overheadWarnings(share) == nil || overheadWarnings(0.05) != nil {
		t.Errorf("the share is %v, with the warnings %q", share, overheadWarnings(share))
	}
}
