//go:build unix

package causal

import (
	"context"
	"errors"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/recorder"
)

// A window begins with a warm-up, in which queues fill or drain. Both parts need some time and some visits.
const (
	warmShare    = 0.3
	warmVisits   = 8
	leastVisits  = 10
	shortestPoll = 4 * time.Millisecond
	longestPoll  = ledger.Lease / 4
)

var (
	errStalled   = errors.New("the progress point is not being reached")
	errSmothered = errors.New("the pauses keep the job from its progress point")
)

// A measurement is the part of a window that counts, from one visit to another.
type measurement struct {
	units                int64
	virtual, removed     time.Duration
	length, debt, paused time.Duration // of the whole window
}

func (s *study) measurePair(ctx context.Context, r *region, speedup int) (e recorder.Experiment, err error) {
	plan := s.place(r)
	s.startClocks(r)
	defer s.clocks.stop(s.books)
	defer s.startStops(ctx, r)()
	defer s.backend.release() // a take that fails may have some of the threads
	if err := s.backend.take(); err != nil {
		return e, err
	}
	defer s.books.End()

	var baseline, trial measurement
	hits := countHits(s.books)
	for _, isTrial := range s.chooser.random.Perm(2) {
		into := &baseline
		if plan.Speedup = 0; isTrial == 1 {
			into, plan.Speedup = &trial, float64(speedup)/100
		}
		if *into, err = s.measure(ctx, plan); err != nil {
			return e, err
		}
		if r.sampled() && s.lostTicks() { // the region would seem not to have run
			s.members.armed = false
			r.dropped++
			return e, errLapsed
		}
	}
	if !s.state.Latency { // the hooks may all lie outside its two points
		discountHooks(&baseline, &trial, s.hookShare, countHits(s.books).shareInRegion(hits), float64(speedup)/100)
	}
	return recorder.Experiment{
		Time: recorder.Now(), Progress: s.state.Progress, Region: r.text, Speedup: speedup,
		BaselineUnits: baseline.units, BaselineTime: baseline.virtual, Units: trial.units, VirtualTime: trial.virtual,
		Length: trial.length, Debt: trial.debt, Paused: trial.paused, Backend: s.backend.name(),
	}, nil
}

func (s *study) measure(ctx context.Context, plan ledger.Plan) (m measurement, err error) {
	if err := s.backend.begin(s.books, plan); err != nil {
		return m, err
	}
	first, err := s.warmUp(ctx)
	if err != nil {
		return m, blamePauses(err, first, plan)
	}
	last, err := s.await(ctx, first, s.plan.Window, leastVisits)
	if err != nil {
		return m, blamePauses(err, last, plan)
	}
	m = measurement{units: last.Visits - first.Visits, virtual: last.Visited - first.Visited, removed: last.Debt - first.Debt, length: last.Elapsed, debt: last.Debt}
	if m.paused = s.backend.paused(s.books); plan.Speedup == 0 && m.virtual > 0 {
		s.period = m.virtual / time.Duration(m.units)
	}
	if s.state.Latency {
		m.units, m.virtual = last.Departures-first.Departures, last.InFlight-first.InFlight
	}
	return m, nil
}

// blamePauses knows a stall for xtop's own if nearly all of the window is debt, and more than one thread could earn.
func blamePauses(err error, r ledger.Reading, plan ledger.Plan) error {
	if errors.Is(err, errStalled) && float64(r.Debt) > max(0.9, (1+plan.Speedup)/2)*float64(r.Elapsed) {
		return errSmothered
	}
	return err
}

// Queues fill and drain in virtual time, so a warm-up is drawn out by its debt, within reason.
func (s *study) warmUp(ctx context.Context) (ledger.Reading, error) {
	least := time.Duration(warmShare * float64(s.plan.Window))
	r, err := s.await(ctx, ledger.Reading{}, least, warmVisits)
	if virtual := max(r.Elapsed-r.Debt, r.Elapsed/3); err == nil && virtual < least {
		return s.await(ctx, r, time.Duration(float64(least-virtual)*float64(r.Elapsed)/float64(virtual)), 0)
	}
	return r, err
}

// await returns the first reading that is both some time and some visits after another. It wakes seldom, so as not to
// disturb the job.
func (s *study) await(ctx context.Context, from ledger.Reading, least time.Duration, visits int64) (ledger.Reading, error) {
	patience := time.Second + 50*s.period
	for now, moved := from, from.Elapsed; ; {
		missing := min(from.Visits+visits-now.Visits, visits)
		wait := max(from.Elapsed+least-now.Elapsed, time.Duration(missing)*s.period)
		if missing <= 0 && now.Elapsed >= from.Elapsed+least {
			return now, nil
		}
		if len(s.clocks) > 0 {
			wait = min(wait, tendEvery)
		}
		if err := s.backend.wait(ctx, s.books, min(max(wait, shortestPoll), longestPoll)); err != nil {
			return now, err
		}
		s.clocks.tend(s.books)
		before := now
		switch now = s.books.Read(); {
		case now.Elapsed-before.Elapsed > ledger.Lease: // xtop stood still, and the threads stopped keeping books
			return now, errLapsed
		case now.Visits != before.Visits:
			moved = now.Elapsed
		case now.Elapsed-moved > patience:
			return now, errStalled
		}
	}
}

var errLapsed = errors.New("the window's lease or ticks lapsed")
