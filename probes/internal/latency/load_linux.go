package latency

import (
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/recorder"
)

// A Load measures how many cores a job uses. The zero value is ready.
type Load struct {
	at   recorder.Time
	used map[*target.Process]time.Duration
}

// Read returns the cores used since the last call, unless this is the first.
func (l *Load) Read(job *target.Job, now recorder.Time) (cores float64, ok bool) {
	used := map[*target.Process]time.Duration{}
	var fresh time.Duration
	for _, p := range job.Processes() {
		var clock unix.Timespec
		if unix.ClockGettime(processClock(p.PID), &clock) != nil {
			continue
		}
		used[p] = time.Duration(clock.Nano())
		if before, known := l.used[p]; known {
			fresh += used[p] - before
		}
	}
	span, ok := now.Sub(l.at), l.used != nil && now > l.at
	l.at, l.used = now, used
	return float64(fresh) / float64(max(span, 1)), ok
}

// processClock is what clock_getcpuclockid gives.
func processClock(pid int) int32 { return int32(^pid<<3 | 2) }
