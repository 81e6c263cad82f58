package session

import (
	"sync"

	"xtop/recorder"
)

// A sink stands between the collectors and the writer, and notes the little that the session itself must know.
type sink struct {
	next      recorder.Sink
	sawThread func(pid, tid int)

	mu       sync.Mutex
	statuses map[string]recorder.ProbeStatus
}

func newSink(next recorder.Sink, sawThread func(pid, tid int)) *sink {
	return &sink{next: next, sawThread: sawThread, statuses: map[string]recorder.ProbeStatus{}}
}

func (s *sink) Emit(event recorder.Event) {
	s.next.Emit(event)
	switch e := event.(type) {
	case *recorder.Sample:
		s.sawThread(e.PID, e.TID)
	case *recorder.Launch:
		if len(e.Stack.Frames) > 0 { // few launches have one, and every launching thread has some
			s.sawThread(e.PID, e.TID)
		}
	case *recorder.ProbeStatus:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.statuses[e.Name] = *e
	}
}

func (s *sink) latest() []recorder.ProbeStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	var statuses []recorder.ProbeStatus
	for _, probe := range Probes {
		if status, ok := s.statuses[probe]; ok {
			statuses = append(statuses, status)
		}
	}
	return statuses
}
