package perf

import (
	"errors"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/probes/internal/perfevent"
)

// cgroupInterval is how often the events are brought in line with a cgroup's members.
const cgroupInterval = 50 * time.Millisecond

// followCgroup gives events to the members that have inherited none, and takes them from processes that have left.
// The members must be from before the last drain, so that their forks have been seen.
func (s *source) followCgroup(members []*target.Process) {
	for origin := range s.events {
		if s.Job.Excludes(origin) {
			s.closeEventsOf(origin) // its heirs lose theirs too, and get their own below
		}
	}
	for _, p := range members {
		if s.originOf[p.PID] == 0 && s.Job.Member(p.PID) == p {
			_ = s.attachProcess(p, map[int]bool{}) // what is missed shows in the accounts
		}
	}
}

// closeUnusedEvents closes the events of processes that have ended with all their heirs.
func (s *source) closeUnusedEvents() {
	used := map[int]bool{}
	maps.DeleteFunc(s.originOf, func(pid, origin int) bool {
		_, err := unix.Getpgid(pid)
		ended := errors.Is(err, unix.ESRCH)
		used[origin] = used[origin] || !ended
		return ended
	})
	for origin := range s.events {
		if !used[origin] {
			s.closeEventsOf(origin)
		}
	}
}

func (s *source) closeEventsOf(origin int) {
	for _, e := range s.events[origin] {
		s.losses.closed += perfevent.Lost(e.fd)
		_ = unix.Close(e.fd)
		delete(s.openedOn, e.id)
	}
	delete(s.events, origin)
	maps.DeleteFunc(s.originOf, func(_, other int) bool { return other == origin })
	clear(s.heirOf)
}
