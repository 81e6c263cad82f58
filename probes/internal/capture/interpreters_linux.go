package capture

import (
	"time"

	"xtop/internal/target"
	"xtop/recorder"
)

const (
	anyProgram      = ^uint64(0) // as in capture.h
	maxIntroduced   = 64
	firstLookAgain  = 30 * time.Millisecond
	latestLookAgain = 30 * time.Second
)

type search struct {
	next  recorder.Time
	pause time.Duration
	found bool
}

// Introduce tells the kernel of the job's Python interpreters ahead of their first capture, which otherwise lacks
// Python frames. A probe whose captures are rare calls it from Drained.
func (s *Stream) Introduce() {
	now, searches := recorder.Now(), map[*target.Process]search{}
	processes := s.collector.Job.Processes()
	for _, p := range processes[:min(len(processes), maxIntroduced)] {
		state := s.searches[p]
		if !state.found && now >= state.next {
			state.found = s.introduce(p)
			state.pause = min(max(state.pause*3/2, firstLookAgain), latestLookAgain)
			state.next = now.Add(state.pause)
		}
		searches[p] = state
	}
	for p, state := range s.searches {
		if _, lives := searches[p]; !lives && state.found && s.collector.Job.Member(p.PID) == nil {
			_ = s.object.Maps["interpreters"].Delete(uint32(p.PID))
		}
	}
	s.searches = searches
}

func (s *Stream) introduce(p *target.Process) bool {
	var m member
	python := s.collector.Stacks.Process(p).Python()
	if python == nil || s.object.Maps["members"].Lookup(uint32(p.PID), &m) != nil {
		return false
	}
	found := interpreter{Image: image{Born: m.Born, Program: anyProgram}, Layout: python.Layout(), GIL: python.GIL()}
	return found.Layout.PthreadState != 0 && s.object.Maps["interpreters"].Put(uint32(p.PID), &found) == nil
}
