package causal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/causal/internal/schedext"
	"xtop/internal/experiments"
)

const relayEvery = time.Millisecond

// With the sched_ext back end the hooks only keep the books, which xtop relays to a scheduler.
type scheduler struct {
	*schedext.Scheduler
	members *members
	tids    map[ledger.ThreadID]int
}

func openScheduler(books *ledger.Ledger) (backend, error) {
	if books.UsesGPU {
		return nil, errors.New("a scheduler cannot hold a GPU's work back")
	}
	loaded, err := schedext.Load()
	if err != nil {
		return nil, err
	}
	return &scheduler{Scheduler: loaded}, nil
}

func (*scheduler) name() string { return experiments.SchedExt }
func (s *scheduler) close()     { s.Close() }

func (s *scheduler) take(m *members) error {
	s.members, s.tids = m, map[ledger.ThreadID]int{}
	for tid, t := range m.threads {
		s.tids[t.id] = tid
	}
	return errors.Join(s.Err(), s.Take(slices.Sorted(maps.Keys(m.threads))))
}

func (s *scheduler) release() {
	for p := range s.members.processes {
		tids, _ := p.Threads()
		s.Release(tids)
	}
}

func (s *scheduler) begin(books *ledger.Ledger, plan ledger.Plan) error {
	s.Begin()
	books.Begin(plan)
	return s.Err()
}

// The debt is the sum of what has been earned, so that the two agree though they are not read at one instant.
func (s *scheduler) wait(ctx context.Context, books *ledger.Ledger, d time.Duration) error {
	earned, gap := map[int]time.Duration{}, relayEvery
	for end := time.Now().Add(d); time.Now().Before(end) && sleep(ctx, gap); {
		var debt time.Duration
		began := time.Now()
		for id, tid := range s.tids {
			earned[tid] = books.Account(id).Earned
			debt += earned[tid]
		}
		if err := s.Relay(debt, earned); err != nil {
			return err
		}
		// xtop too ranks above the scheduler's threads, so it keeps to a tenth of a core.
		gap = min(max(relayEvery, 10*time.Since(began)), 20*relayEvery)
	}
	return ctx.Err()
}

func (s *scheduler) paused(*ledger.Ledger) time.Duration { return s.Paused() }
