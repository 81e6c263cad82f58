package procs

import (
	"time"

	"golang.org/x/sys/unix"

	"xtop/recorder"
)

// shortestSpan keeps readings a second apart while scans are closer, with room for a tick that is early.
const shortestSpan = scanInterval - glance/2

// usage is the state at the previous reading.
type usage struct {
	at      recorder.Time
	selfCPU time.Duration
}

func (w *Watcher) readUsage(now recorder.Time) {
	previous := w.usage
	span := now.Sub(previous.at)
	if span < shortestSpan {
		return
	}
	var cpu time.Duration
	var rss int64
	for _, m := range w.members {
		stat, err := m.process.Totals()
		if err != nil {
			continue
		}
		cpu += max(0, stat.CPU-m.cpu)
		rss += stat.RSS
		m.cpu = stat.CPU
		if stat.Name != m.info.Name { // a late exec
			m.recheck = backoff{}
		}
	}
	w.usage = usage{at: now, selfCPU: selfCPU()}

	emit := func(metric recorder.Metric, value int64) {
		w.config.Sink.Emit(&recorder.Reading{Time: now, Metric: metric, Value: value})
	}
	percent := func(used time.Duration) int64 { return int64((100*used + span/2) / span) }
	emit(recorder.JobRSS, rss)
	if w.self != nil {
		if stat, err := w.self.Totals(); err == nil {
			emit(recorder.SelfRSS, stat.RSS)
		}
	}
	if previous.at != 0 {
		emit(recorder.JobCPU, percent(cpu))
		emit(recorder.SelfCPU, percent(w.usage.selfCPU-previous.selfCPU))
	}
}

func selfCPU() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) // fails only for a bad clock id
	return time.Duration(ts.Nano())
}
