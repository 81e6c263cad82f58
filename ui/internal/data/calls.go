package data

import (
	"xtop/recorder/query"
)

// outputLines is how much of a program's output the Calls tab shows.
const outputLines = 2000

// Calls is what the Calls tab shows.
type Calls struct {
	query.Calls
	Output query.Output
}

func (l *Loader) loadCalls(s *Snapshot, f query.Filter) {
	s.Calls = l.calls.get(func() Calls {
		return Calls{Calls: l.Session.Calls(f), Output: l.Session.Output(f, outputLines)}
	}, l.refreshes, f)
	if len(s.Calls.Rows) == 0 {
		s.Why = l.Session.WhyNoCalls(f, "syscalls")
	}
}
