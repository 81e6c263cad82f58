//go:build unix

package session

import (
	"sync"
	"sync/atomic"

	"xtop/probes/procs"
	"xtop/recorder"
)

// A sink stands between the collectors and the writer, to note their statuses and give workers their ranks.
type sink struct {
	next    recorder.Sink
	tap     recorder.Sink // may be nil
	watcher *procs.Watcher
	// experiments find their candidates among the events. It may be nil.
	experiments recorder.Sink
	// listener is a collector that builds on the events of others, while it runs.
	listener atomic.Pointer[recorder.Sink]

	mu       sync.Mutex
	statuses map[string]recorder.ProbeStatus
}

func newSink(next, tap recorder.Sink, watcher *procs.Watcher) *sink {
	return &sink{next: next, tap: tap, watcher: watcher, statuses: map[string]recorder.ProbeStatus{}}
}

func (s *sink) Emit(event recorder.Event) {
	switch e := event.(type) {
	case *recorder.Process:
		if e.Rank == recorder.NoRank {
			ranked := *e
			ranked.Rank = s.watcher.InheritedRank(e.PID, e.PPID)
			event = &ranked
		}
	case *recorder.ProbeStatus:
		s.mu.Lock()
		s.statuses[e.Name] = *e
		s.mu.Unlock()
	}
	s.next.Emit(event)
	if s.experiments != nil {
		s.experiments.Emit(event)
	}
	if listener := s.listener.Load(); listener != nil {
		(*listener).Emit(event)
	}
	if s.tap != nil {
		s.tap.Emit(event)
	}
}

func (s *sink) latest() []recorder.ProbeStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	var statuses []recorder.ProbeStatus
	for _, probe := range collectors {
		if status, ok := s.statuses[probe.name]; ok {
			statuses = append(statuses, status)
		}
	}
	return statuses
}
