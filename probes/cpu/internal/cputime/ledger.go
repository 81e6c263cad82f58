//go:build unix

package cputime

import (
	"maps"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// A Ledger counts the CPU time of a whole job, with that of processes that came and went between two readings:
// the kernel adds it to their parent's when that waits for them.
type Ledger struct {
	job     *target.Job
	entries map[int]*entry
}

type entry struct {
	statement
	// counted is the part of the process's reaped time that has been reported, as such or while the children lived.
	counted Usage
	migrant bool // its time until the first reading is not the job's
}

// NewLedger counts from now on.
func NewLedger(job *target.Job) *Ledger {
	l := &Ledger{job: job, entries: map[int]*entry{}}
	l.Read()
	return l
}

// Read returns the CPU time since the last call of the processes that it could read, and of those that had ended.
func (l *Ledger) Read() (seen, unseen Usage) {
	for _, p := range l.job.Processes() {
		if l.entries[p.PID] == nil {
			l.entries[p.PID] = &entry{migrant: p.Migrant}
		}
	}
	maps.DeleteFunc(l.entries, func(pid int, _ *entry) bool { return l.job.Excludes(pid) })
	gone := map[int]bool{}
	for pid, e := range l.entries {
		now, ok := readStatement(pid)
		if gone[pid] = !ok || e.started != 0 && e.started != now.started; !gone[pid] {
			if e.migrant {
				e.own, e.counted, e.migrant = now.own, now.reaped, false
			}
			seen = seen.Plus(now.own.beyond(e.own))
			e.statement = now
		}
	}
	// This comes second, since a child may be reaped after it was read and before its parent was.
	for pid := range l.entries {
		if _, err := unix.Getpgid(pid); err != nil {
			gone[pid] = true
		}
	}
	for pid, e := range l.entries {
		if heir := l.heir(e, gone); gone[pid] && heir != nil {
			heir.counted = heir.counted.Plus(e.own).Plus(e.counted)
		}
	}
	for pid, e := range l.entries {
		if gone[pid] {
			delete(l.entries, pid)
			continue
		}
		more := e.reaped.beyond(e.counted)
		unseen, e.counted = unseen.Plus(more), e.counted.Plus(more)
	}
	return seen, unseen
}

// heir returns the nearest ancestor in the job that is not gone, or nil.
func (l *Ledger) heir(e *entry, gone map[int]bool) *entry {
	for range l.entries {
		if !gone[e.parent] {
			return l.entries[e.parent]
		}
		e = l.entries[e.parent]
	}
	return nil
}
