//go:build unix

package procs

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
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
	held := w.config.Held != nil && w.config.Held()
	cpu, rss := w.readMembers()
	w.usage = usage{at: now, selfCPU: selfCPU()}

	emit := func(metric recorder.Metric, value int64) {
		w.config.Sink.Emit(&recorder.Reading{Time: now, Metric: metric, Value: value})
	}
	percent := func(used time.Duration) int64 { return int64((100*used + span/2) / span) }
	if !held {
		emit(recorder.JobRSS, rss)
	}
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

// readMembers returns the job's CPU time since the last call, and its resident size.
func (w *Watcher) readMembers() (cpu time.Duration, rss int64) {
	// Parents mostly have the lower pids. A child that they are seen to have reaped then fails to be read, and is handed up.
	stats := map[*member]target.Stat{}
	for _, pid := range slices.Sorted(maps.Keys(w.members)) {
		m := w.members[pid]
		if stat, err := m.process.Totals(); err == nil {
			stats[m], m.parent = stat, stat.PPID
		} else {
			w.handUp(m)
		}
	}
	for m, stat := range stats {
		cpu += m.cpu.advance(stat.CPU, stat.Reaped)
		rss += stat.RSS
		if stat.Name != m.info.Name { // a late exec
			m.recheck = backoff{}
		}
	}
	return cpu, rss
}

// An account is the CPU time that has been counted for a process. What it reaps counts too, because a child that
// lives between two readings is seen nowhere else.
type account struct {
	own, reaped time.Duration
	// prepaid was counted while children ran, and will show again when they are reaped.
	prepaid time.Duration
}

// advance returns the time that has not been counted before.
func (a *account) advance(own, reaped time.Duration) time.Duration {
	children := max(0, reaped-a.reaped)
	repeated := min(children, a.prepaid)
	fresh := max(0, own-a.own) + children - repeated
	*a = account{own, reaped, a.prepaid - repeated}
	return fresh
}

// handUp closes the account of a member that has ended.
func (w *Watcher) handUp(m *member) {
	if parent := w.members[m.parent]; parent != nil {
		parent.cpu.prepaid += m.cpu.own + m.cpu.reaped + m.cpu.prepaid
	}
	m.parent = 0
}

func selfCPU() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) // fails only for a bad clock id
	return time.Duration(ts.Nano())
}
