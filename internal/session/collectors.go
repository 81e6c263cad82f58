//go:build unix

package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// detachLimit bounds the wait for a collector that is stuck behind a driver or a thread in the kernel.
const detachLimit = 15 * time.Second

// A collection is one run of the collectors: from the start or a Resume, to a Suspend or the end.
type collection struct {
	stop     context.CancelFunc
	sampling chan struct{} // closed once the collectors that hold a started command are on, or cannot be
	stopped  chan struct{}
}

// collect starts every collector that the options ask for, each on its own goroutine.
func (s *Session) collect() *collection {
	ctx, stop := context.WithCancel(context.Background())
	c := &collection{stop: stop, sampling: make(chan struct{}), stopped: make(chan struct{})}
	var running, starting sync.WaitGroup
	for _, probe := range collectors {
		if !s.options.wants(probe.name) {
			if !probe.unlisted {
				s.sink.Emit(s.offStatus(probe))
			}
			continue
		}
		if probe.run == nil {
			continue
		}
		r := run{Session: s, budget: s.options.budgetOf(probe.name), started: func() {}}
		if probe.holdsCommand {
			starting.Add(1)
			r.started = sync.OnceFunc(starting.Done)
		}
		running.Go(func() {
			defer r.started()
			s.reportFailure(probe.name, probe.run(ctx, r))
		})
	}
	go func() {
		starting.Wait()
		close(c.sampling)
		running.Wait()
		close(c.stopped)
	}()
	return c
}

func (s *Session) offStatus(probe collector) *recorder.ProbeStatus {
	status := &recorder.ProbeStatus{Time: recorder.Now(), Name: probe.name, State: recorder.ProbeOff, Cause: cmp.Or(probe.absent, "not in --probes")}
	if probe.injects && s.options.NoInject {
		status.Cause = "--no-inject keeps xtop out of the target"
	}
	return status
}

// reportFailure turns a collector's error into its last status. The others carry on.
func (s *Session) reportFailure(probe string, err error) {
	if err == nil || errors.Is(err, target.ErrGone) {
		return
	}
	cause, remedy := fault.Split(err)
	s.sink.Emit(&recorder.ProbeStatus{
		Time: recorder.Now(), Name: probe, State: recorder.ProbeUnavailable, Cause: cause, Remedy: remedy,
	})
}

// Idle returns an error once no collector that was asked for can run, so that there is nothing to record.
func (s *Session) Idle() error {
	statuses := s.Statuses()
	var first *recorder.ProbeStatus
	for _, probe := range collectors {
		idle := probe.name == recorder.FunctionProbe && len(s.options.Funcs) == 0 ||
			probe.name == recorder.CausalProbe && s.options.Experiments == nil
		if probe.run == nil || idle || !s.options.wants(probe.name) {
			continue
		}
		i := slices.IndexFunc(statuses, func(status recorder.ProbeStatus) bool { return status.Name == probe.name })
		if i < 0 || statuses[i].State != recorder.ProbeUnavailable {
			return nil
		}
		first = cmp.Or(first, &statuses[i])
	}
	if first == nil {
		return nil
	}
	return fault.New(cmp.Or(first.Remedy, "See: xtop doctor"), "nothing can be recorded: %s", first.Cause)
}

// detach stops the collectors and waits for their last events. The caller holds s.mu.
func (s *Session) detach() {
	if s.running == nil {
		return
	}
	s.running.stop()
	select {
	case <-s.running.stopped:
	case <-time.After(detachLimit):
		s.notice("A collector did not stop in time, and its last events are missing.")
	}
	s.running = nil
}

func (s *Session) notice(text string) {
	s.sink.Emit(&recorder.Notice{Time: recorder.Now(), Text: text})
}
