package beat

import (
	"testing"
	"time"

	"xtop/recorder"
)

func TestALoopKeepsItsPeriodWhetherItWakesEarlyOrLate(t *testing.T) {
	const every = 100 * time.Millisecond
	at := recorder.Time(7 * time.Second)
	for _, off := range []time.Duration{-time.Millisecond, 0, 40 * time.Millisecond} {
		if got := Next(at.Add(off), every); got != at.Add(every) {
			t.Errorf("woken %v off the beat, the next is %v later", off, got.Sub(at))
		}
	}
}
