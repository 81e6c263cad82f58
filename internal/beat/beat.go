// Package beat times periodic work so that it falls on shared instants. Waking xtop costs more than most of what it
// wakes for, so collectors whose periods divide a second wake it once between them.
package beat

import (
	"time"

	"xtop/recorder"
)

// Past returns the first multiple of every that is later than t.
func Past(t recorder.Time, every time.Duration) recorder.Time {
	step := recorder.Time(every)
	return (t/step + 1) * step
}

// Next returns the first multiple of every that is at least half of it away from now.
func Next(now recorder.Time, every time.Duration) recorder.Time { return Past(now.Add(every/2), every) }

// After returns a channel that receives at the Next beat.
func After(every time.Duration) <-chan time.Time {
	now := recorder.Now()
	return time.After(Next(now, every).Sub(now))
}
