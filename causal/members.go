//go:build unix

package causal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// members are the job's processes and threads as last seen.
type members struct {
	processes map[*target.Process]*member
	threads   map[int]*thread
	// Once armed is set, these are the threads that can have ticks, and those that are sampled by stops. A refresh unsets it.
	tickable, stoppable []*thread
	armed               bool
	// awaitedSince is when threads began to be awaited that have lost their ticks, or zero if none is.
	awaitedSince time.Time
}

type member struct {
	*target.Process
	own      uint32 // its id in its own namespace
	mappings []target.Mapping
	program  string
	// Its CPU time, with that of threads that have ended: in all, and since the last refresh.
	ran, justRan time.Duration
	// noTicks says why its threads get none. It is not tried again before the process has run exec.
	noTicks error
	// clockless is set if that is for want of clocks, so that stops stand in. noStops says why those cannot.
	clockless, clocksTried bool
	noStops                error
	// When the handler of ticks was seen to be xtop's, and the ledger's lapses by then.
	verified recorder.Time
	lapses   int
}

type thread struct {
	process *member
	tid     int
	id      ledger.ThreadID
	// Its time on a core and waiting for one: in all, and since the last refresh.
	ran, waited       time.Duration
	justRan, justWait time.Duration
	knowsWaits        bool
	hits, justHits    int64
	// Whether it was last found fit for ticks, or else since when it has not been. That is zero if it never was.
	fit        bool
	unfitSince time.Time
}

func (m *members) refresh(job *target.Job, books *ledger.Ledger) error {
	job.Refresh()
	processes, threads := map[*target.Process]*member{}, map[int]*thread{}
	for _, p := range job.Processes() {
		mappings, err := p.Mappings()
		if err != nil || len(mappings) == 0 {
			continue
		}
		if err := books.Follow(mappings); err != nil {
			return err
		}
		known, program := m.processes[p], p.Executable()
		if known == nil || known.program != program {
			known = &member{Process: p, own: uint32(p.OwnPID()), program: program}
			known.markFiles(books)
		}
		known.mappings, processes[p] = mappings, known
		tids, _ := p.Threads()
		var living time.Duration
		for _, tid := range tids {
			t := m.threads[tid]
			if t == nil || t.process != known {
				t = &thread{process: known, tid: tid, id: ledger.ThreadID{PID: known.own, TID: known.ownTID(tid)}}
			}
			t.readTimes()
			hits := books.Account(t.id).Hits
			t.hits, t.justHits = hits, max(0, hits-t.hits)
			threads[tid], living = t, living+t.justRan
		}
		known.readTime(living)
	}
	m.processes, m.threads, m.armed = processes, threads, false
	return nil
}

// readTime goes by the living threads' time at first, when the rest may be long past.
func (p *member) readTime(living time.Duration) {
	totals, _ := p.Totals() // one that has ended has used none
	if p.justRan = max(0, totals.CPU-p.ran); p.ran == 0 {
		p.justRan = living
	}
	p.ran = totals.CPU
}

func (t *thread) readTimes() {
	ran, waited, known := t.schedulerTimes()
	if t.knowsWaits = known; !known {
		stat, _ := t.process.Stat(t.tid)
		ran = stat.CPU
	}
	t.setTimes(ran, waited)
}

func (t *thread) setTimes(ran, waited time.Duration) {
	t.justRan, t.justWait = max(0, ran-t.ran), max(0, waited-t.waited)
	if all := t.justRan + t.justWait; t.ran == 0 && all > lookEvery { // it may be weeks old, which would drown all that follows
		part := float64(lookEvery) / float64(all)
		t.justRan, t.justWait = time.Duration(part*float64(t.justRan)), time.Duration(part*float64(t.justWait))
	}
	t.ran, t.waited = ran, waited
}

func (m *members) sorted() []*member {
	return slices.SortedFunc(maps.Values(m.processes), func(a, b *member) int { return cmp.Compare(a.PID, b.PID) })
}

func (m *members) warnings() (warnings []string) {
	owners, warned := map[uint32]int{}, false
	for _, p := range m.sorted() {
		if warning := p.warning(); warning != "" && !warned {
			warned, warnings = true, append(warnings, warning)
		}
		if other, taken := owners[p.own]; taken {
			return append(warnings, fmt.Sprintf("pids %d and %d have one id in their containers, and share an account: do not trust the result", other, p.PID))
		}
		owners[p.own] = p.PID
	}
	return warnings
}

func (p *member) warning() string {
	if err := ledger.Unseen(p.mappings); err != nil {
		cause, _ := fault.Split(err)
		return fmt.Sprintf("pid %d is not delayed: %s", p.PID, cause)
	}
	if p.noTicks == nil {
		return ""
	}
	text := fmt.Sprintf("pid %d gets no ticks (%v), so its threads pause only at locks and system calls", p.PID, p.noTicks)
	if p.noStops != nil {
		cause, _ := fault.Split(p.noStops)
		text += ", and cannot be sampled: " + cause
	}
	return text
}

// unseen says why the waits of no process can be hooked, or returns nil.
func (m *members) unseen() (err error) {
	for _, p := range m.sorted() {
		if err = ledger.Unseen(p.mappings); err == nil {
			break
		}
	}
	return err
}
