//go:build unix

package procs

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"xtop/internal/beat"
	"xtop/internal/target"
	"xtop/recorder"
)

const (
	scanInterval = time.Second
	// glance is the interval while a member is young, which is when processes exec and start others.
	glance = 100 * time.Millisecond
	// Only a scan finds a process that joins a cgroup from outside. Scans of a large one are cgroupRest times their
	// length apart.
	cgroupGlance, cgroupRest = 50 * time.Millisecond, 100
	// A process is described again after twice as long each time, up to this.
	longestRecheck = 8 * time.Second
	// forgetAfter leaves collectors the time to drain what a process left in their rings.
	forgetAfter = 3 * time.Second
)

// Config says what to watch.
type Config struct {
	Job  *target.Job
	Sink recorder.Sink
	// Forget is called a little after a process has gone.
	Forget func(pid int)
	// Held reports whether the root is still the copy of xtop that will become the command. It may be nil.
	Held func() bool
	// RootStatus returns the exit status of the job's root once that has ended. It is nil unless xtop started it.
	RootStatus func() int
}

// A Watcher follows one job.
type Watcher struct {
	config  Config
	self    *target.Process
	members map[int]*member
	gone    []departure
	usage   usage

	mu    sync.Mutex
	ranks map[int]int // by pid
}

type member struct {
	process *target.Process
	info    target.Info
	recheck backoff
	cpu     account
	parent  int // as of the last reading
}

type departure struct {
	pid int
	at  recorder.Time
}

// backoff spaces the readings of something that mostly changes when it is new.
type backoff struct {
	next recorder.Time
	wait time.Duration
}

func (b *backoff) due(now recorder.Time) bool {
	if now < b.next {
		return false
	}
	b.next = now.Add(b.wait)
	b.wait = min(2*b.wait+glance, longestRecheck)
	return true
}

// New returns a Watcher, which does nothing until it is run.
func New(config Config) *Watcher {
	return &Watcher{config: config, members: map[int]*member{}, ranks: map[int]int{}}
}

// Run emits events until ctx or the whole job ends.
func (w *Watcher) Run(ctx context.Context) {
	w.self, _ = target.Open(os.Getpid())
	rootEnded := make(chan struct{}, 1)
	go func() {
		_ = w.config.Job.Root.WaitExit(ctx) // if it is ctx that ended, Run does too
		rootEnded <- struct{}{}
	}()
	for {
		now, last := recorder.Now(), ctx.Err() != nil
		w.config.Job.Refresh()
		scan := recorder.Now().Sub(now)
		young := w.follow(now)
		if len(w.members) == 0 && w.config.Job.Over() || last {
			return
		}
		w.readUsage(now)
		w.forgetGone(now)
		var soon <-chan time.Time
		if w.config.Job.Cgroup != nil {
			soon = time.After(max(cgroupGlance, cgroupRest*scan))
		} else if young {
			soon = time.After(glance)
		}
		select {
		case <-ctx.Done():
		case <-rootEnded:
		case <-soon:
		case <-beat.After(scanInterval):
		}
	}
}

// follow brings the members in line with the job's, which other collectors add to as well, and reports whether
// any is young.
func (w *Watcher) follow(now recorder.Time) (young bool) {
	job := w.config.Job
	// Children go before their parents, whose accounts take theirs.
	for _, pid := range slices.Backward(slices.Sorted(maps.Keys(w.members))) {
		if m := w.members[pid]; job.Member(pid) != m.process {
			w.depart(m, now)
		}
	}
	for _, p := range job.Processes() {
		m := w.members[p.PID]
		if m == nil {
			m = newMember(p)
			w.members[p.PID] = m
		}
		if m.recheck.due(now) {
			w.describe(m, now)
		}
		young = young || m.recheck.wait < scanInterval
	}
	return young
}

func newMember(p *target.Process) *member {
	m := &member{process: p}
	if !p.Migrant {
		return m
	}
	if stat, err := p.Totals(); err == nil {
		m.cpu.advance(stat.CPU, stat.Reaped)
	}
	return m
}

func (w *Watcher) describe(m *member, now recorder.Time) {
	info, err := m.process.Info()
	if err != nil || len(info.Command) == 0 && m.info.PID != 0 { // a dying process has no command line
		return
	}
	if info.Rank == recorder.NoRank {
		info.Rank = w.InheritedRank(info.PID, info.PPID)
	}
	if info.Rank != recorder.NoRank {
		w.mu.Lock()
		w.ranks[info.PID] = info.Rank
		w.mu.Unlock()
	}
	old := m.info
	m.info = info
	if old.PID == 0 || info.Name != old.Name || info.Rank != old.Rank || !slices.Equal(info.Command, old.Command) {
		w.config.Sink.Emit(&recorder.Process{
			Time: now, PID: info.PID, PPID: info.PPID, Name: info.Name, Command: info.Command, Rank: info.Rank,
		})
	}
}

// InheritedRank returns the rank that a process has had, or else its parent's. A worker's own may be unreadable:
// setproctitle overwrites the environment. It may be called from any goroutine.
func (w *Watcher) InheritedRank(pid, parent int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, source := range []int{pid, parent} {
		if rank, ok := w.ranks[source]; ok {
			return rank
		}
	}
	return recorder.NoRank
}

func (w *Watcher) depart(m *member, now recorder.Time) {
	exit := &recorder.Exit{Time: now, PID: m.process.PID}
	if m.process == w.config.Job.Root && w.config.RootStatus != nil {
		exit.Status, exit.StatusKnown = w.config.RootStatus(), true
	}
	w.config.Sink.Emit(exit)
	w.handUp(m)
	delete(w.members, exit.PID)
	w.gone = append(w.gone, departure{exit.PID, now})
}

func (w *Watcher) forgetGone(now recorder.Time) {
	for len(w.gone) > 0 && now.Sub(w.gone[0].at) >= forgetAfter {
		if pid := w.gone[0].pid; w.members[pid] == nil {
			w.config.Forget(pid)
			w.mu.Lock()
			delete(w.ranks, pid)
			w.mu.Unlock()
		}
		w.gone = w.gone[1:]
	}
}
