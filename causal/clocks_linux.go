package causal

import (
	"context"
	"errors"
	"slices"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/causal/internal/ticks"
	"xtop/internal/target"
	"xtop/recorder"
)

const (
	// ticksAhead may come without a word from xtop.
	ticksAhead = 256
	// An objection comes just before its call, and stands until that is surely over.
	objectionLasts = time.Second
)

func (t *thread) objects(a ledger.Account) bool {
	return a.Masks || a.Objected != 0 && recorder.Now().Sub(a.Objected) < objectionLasts
}

// checkFit reports whether the thread can have a tick just now.
func (t *thread) checkFit(a ledger.Account) bool {
	t.setFit(!t.objects(a) && !ticks.Blocks(t.status()))
	return t.fit
}

func (t *thread) status() target.Status {
	status, _ := t.process.Status(t.tid) // one that has ended has no signals
	return status
}

func (t *thread) whyNoClock() error { return ticks.Refusal(t.tid) }

// tickable returns those of the threads that can have ticks, and gives their processes the handler.
func (s *study) tickable(ctx context.Context, threads []*thread) []*thread {
	// All are judged first, since loading the handler makes one of them object.
	threads = slices.DeleteFunc(threads, func(t *thread) bool { return !t.checkFit(s.books.Account(t.id)) })
	ready := map[*member]bool{}
	return slices.DeleteFunc(threads, func(t *thread) bool {
		if _, asked := ready[t.process]; !asked {
			ready[t.process] = t.process.takesTicks(ctx, s.books)
		}
		return !ready[t.process]
	})
}

func (p *member) takesTicks(ctx context.Context, books *ledger.Ledger) bool {
	if p.noTicks != nil {
		return false
	}
	now, lapses := recorder.Now(), books.Lapses()
	if p.verified != 0 && p.lapses == lapses && ticks.Caught(p.Process) {
		return true
	}
	err := ticks.Install(ctx, p.Process, p.mappings)
	if err == nil {
		p.verified, p.lapses = now, lapses
	} else if ctx.Err() == nil && !errors.Is(err, target.ErrGone) {
		p.noTicks = err
	}
	return err == nil
}

// objects reports whether the process may have a handler of its own by now.
func (p *member) objects(books *ledger.Ledger) bool {
	if at := books.Claimed(p.own); at != 0 && p.verified.Sub(at) < objectionLasts {
		p.noTicks = ticks.ErrTaken
	}
	return p.noTicks != nil || p.lapses != books.Lapses()
}

// lostTicks reports whether a thread that was found fit for ticks has had to go without since.
func (s *study) lostTicks() bool {
	return slices.ContainsFunc(s.members.tickable, func(t *thread) bool {
		return !t.fit || t.process.objects(s.books) || t.objects(s.books.Account(t.id))
	})
}

// A clock runs for one experiment. The ledger's signals.h says how the job has it stopped sooner.
type clock struct {
	*ticks.Clock
	*thread
	answered int64 // the thread's ticks when it was last wound
}

// clocks are those that are running.
type clocks map[*member][]*clock

func (s *study) startClocks(r *region) {
	period := settlingTicks
	if r.sampled() {
		period = samplingTicks
	}
	s.clocks = clocks{}
	for _, t := range s.members.tickable {
		if r.sampled() || s.paysAtTicks(t) {
			s.clocks.start(s.books, t, period)
		}
	}
}

func (all clocks) start(books *ledger.Ledger, t *thread, period time.Duration) {
	p := t.process
	books.Announce(ledger.ThreadID{PID: p.own})
	books.Announce(t.id)
	running := all[p]
	all[p] = running // so that it is withdrawn
	account := books.Account(t.id)
	if p.objects(books) || !t.checkFit(account) {
		books.Withdraw(t.id)
		return
	}
	opened, err := ticks.Open(t.tid, period)
	if err != nil {
		if books.Withdraw(t.id); !errors.Is(err, target.ErrGone) {
			p.noTicks = err
		}
		return
	}
	opened.Wind(ticksAhead)
	all[p] = append(running, &clock{opened, t, account.Ticks})
}

// tend stops the clocks that have been objected to, and makes up for the ticks that the hooks have seen of the others.
func (all clocks) tend(books *ledger.Ledger) {
	for p, running := range all {
		if p.objects(books) {
			all.stopProcess(books, p)
			continue
		}
		all[p] = slices.DeleteFunc(running, func(c *clock) bool {
			account := books.Account(c.id)
			if c.objects(account) {
				c.setFit(false)
				c.stop(books)
				return true
			}
			c.Wind(int(min(account.Ticks-c.answered, ticksAhead)))
			c.answered = account.Ticks
			return false
		})
	}
}

func (c *clock) stop(books *ledger.Ledger) {
	c.Close()
	books.Withdraw(c.id)
}

func (all clocks) stopProcess(books *ledger.Ledger, p *member) {
	for _, c := range all[p] {
		c.stop(books)
	}
	// A thread that lost its core just as a tick came would take that to whatever handler is set next.
	end := time.Now().Add(longestPoll)
	for _, c := range all[p] {
		for ticks.Pending(c.status()) && time.Now().Before(end) {
			time.Sleep(time.Millisecond)
		}
	}
	books.Withdraw(ledger.ThreadID{PID: p.own})
	delete(all, p)
}

func (all clocks) stop(books *ledger.Ledger) {
	for p := range all {
		all.stopProcess(books, p)
	}
}
