//go:build unix

package cputime

import (
	"maps"
	"slices"
	"time"

	"xtop/internal/target"
)

const (
	// A thread that has used no CPU time for this long is no longer read at each poll.
	idleAfter = 300 * time.Millisecond
	// The process's clock and its threads' are read at different instants, and may count in hundredths of a second.
	slack = 10 * time.Millisecond
	// Reading a thread takes about a fiftieth of this, which bounds the cost of reading all again and again.
	scanGapPerThread = 500 * time.Microsecond
)

// A Thread is the account of one thread.
type Thread struct {
	TID int
	// Owed is CPU time that no sample stands for yet. The caller takes from it.
	Owed time.Duration

	used   time.Duration
	busyAt time.Time
	busy   bool

	reader
}

// A Tracker follows the busy threads of a process. It reads the process's clock and those threads, and looks at the
// others only when the busy ones do not explain the clock.
type Tracker struct {
	process     *target.Process
	total       time.Duration
	unexplained time.Duration
	threads     map[int]*Thread
	busy        []*Thread
	nextScan    time.Time
	reads       int // of threads' clocks
}

// NewTracker counts p's CPU time from now on.
func NewTracker(p *target.Process) *Tracker {
	t := &Tracker{process: p, threads: map[int]*Thread{}}
	t.scan(time.Time{})
	for _, thread := range t.threads {
		thread.Owed, thread.busy = 0, false
	}
	t.Close()
	t.total, _ = Total(p)
	t.busy, t.unexplained = nil, 0
	return t
}

// Close gives up the files of the busy threads.
func (t *Tracker) Close() {
	for _, thread := range t.busy {
		thread.close()
	}
}

// Total returns the process's CPU time at the last poll.
func (t *Tracker) Total() time.Duration { return t.total }

// Poll returns the threads that have run lately, and the CPU time of threads that ended with it unaccounted for.
// The slice is valid until the next call.
func (t *Tracker) Poll(now time.Time) (busy []*Thread, missed time.Duration) {
	total, err := Total(t.process)
	if err != nil {
		return nil, 0
	}
	ran := total > t.total
	t.unexplained += total - t.total
	t.total = total

	t.busy = slices.DeleteFunc(t.busy, func(thread *Thread) bool {
		thread.busy = (!ran || t.read(thread, now)) && now.Sub(thread.busyAt) < idleAfter
		if !thread.busy {
			thread.close()
		}
		return !thread.busy
	})
	if (t.unexplained > slack || len(t.busy) == 0 && ran) && now.After(t.nextScan) {
		t.scan(now)
		if t.unexplained > slack {
			missed, t.unexplained = t.unexplained, 0
		}
	}
	return t.busy, missed
}

// read brings a thread's account up to date, and reports whether the thread still exists.
func (t *Tracker) read(thread *Thread, now time.Time) bool {
	t.reads++
	used, err := thread.clock()
	if err != nil {
		return false
	}
	if used > thread.used {
		thread.Owed += used - thread.used
		t.unexplained -= used - thread.used
		thread.busyAt = now
	}
	thread.used = used
	return true
}

func (t *Tracker) scan(now time.Time) {
	tids, _ := t.process.Threads()
	alive := make(map[int]bool, len(tids))
	for _, tid := range tids {
		thread := t.threads[tid]
		if thread == nil {
			thread = &Thread{TID: tid, reader: newReader(t.process, tid)}
			t.threads[tid] = thread
		}
		alive[tid] = t.read(thread, now)
		if !thread.busy && thread.busyAt.Equal(now) {
			thread.busy = true
			t.busy = append(t.busy, thread)
		}
		if !thread.busy {
			thread.close()
		}
	}
	maps.DeleteFunc(t.threads, func(tid int, thread *Thread) bool {
		if !alive[tid] {
			t.unexplained += thread.Owed
			thread.Owed = 0
		}
		return !alive[tid]
	})
	t.nextScan = now.Add(time.Duration(len(tids)) * scanGapPerThread)
}

// Threads returns the number of threads at the last look.
func (t *Tracker) Threads() int { return len(t.threads) }
