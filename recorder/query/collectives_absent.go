package query

import (
	"cmp"
	"slices"
	"time"

	"xtop/recorder"
)

// An Absence is a rank that, as far as the range goes, has not issued a collective that others have.
type Absence struct {
	Host string
	PID  int
	recorder.Membership
	Op  string
	Seq uint64
	// From is when the first other rank is known to have issued it, and To when this one was last seen not to have.
	From, To recorder.Time
	Arrived  []Attendee
	Exit     *recorder.Exit // if its process has ended
}

// An Attendee is a rank that has issued a collective which another has not.
type Attendee struct {
	Host string
	PID  int
}

// Duration returns for how long it is known to have been awaited.
func (a *Absence) Duration() time.Duration { return a.To.Sub(a.From) }

// A queue is the collectives of one operation in one communicator.
type queue struct {
	communicator uint64
	op           string
}

// A place is how far one rank has come in a queue.
type place struct {
	Absence
	counts        []count
	called, stood recorder.Time // last
	unnumbered    bool          // its last call was
}

// A count says that a rank had issued so many by some time.
type count struct {
	at recorder.Time
	n  uint64
}

// absences takes rows in order of entry. A rank that is silent may merely be unrecorded, so it must be seen to stand still or to end.
func absences(rows []Collective, standstills []standstill, o Overview) (found []Absence) {
	if len(standstills) == 0 {
		return nil
	}
	queues := map[queue]map[int]*place{}
	note := func(host string, pid int, m recorder.Membership, op string, c count) *place {
		q := queue{m.Communicator, op}
		if queues[q] == nil {
			queues[q] = map[int]*place{}
		}
		p := queues[q][m.Rank]
		if p == nil {
			p = &place{Absence: Absence{Host: host, PID: pid, Membership: m, Op: op}}
			queues[q][m.Rank] = p
		}
		p.counts, p.Seq = append(p.counts, c), max(p.Seq, c.n+1)
		return p
	}
	for i := range rows {
		c := &rows[i]
		p := note(c.Host, c.PID, c.Membership, c.Op, count{c.Entry, c.Seq})
		p.called, p.unnumbered = c.Entry, c.Seq == 0
	}
	for _, s := range standstills {
		p := note(s.host, s.PID, s.Membership, s.Op, count{s.Time, s.Count})
		p.stood = max(p.stood, s.Time)
	}
	exits := map[threadKey]*recorder.Exit{}
	for _, p := range o.Processes {
		exits[threadKey{host: p.Host, pid: p.PID}] = p.Exit
	}
	for _, places := range queues {
		for _, p := range places {
			if p.Exit = exits[threadKey{host: p.Host, pid: p.PID}]; p.awaited(places, o.Flight) {
				found = append(found, p.Absence)
			}
		}
	}
	slices.SortFunc(found, func(a, b Absence) int {
		return cmp.Or(cmp.Compare(b.Duration(), a.Duration()), cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Communicator, b.Communicator), cmp.Compare(a.Op, b.Op))
	})
	return found
}

// awaited fills in the Absence, and reports whether it is one. A flight recording may lack a rank's last calls.
func (p *place) awaited(places map[int]*place, flight bool) bool {
	var othersStood recorder.Time
	for _, other := range places {
		if other.Seq <= p.Seq {
			continue
		}
		p.Arrived, othersStood = append(p.Arrived, Attendee{other.Host, other.PID}), max(othersStood, other.stood)
		for _, c := range other.counts {
			if c.n >= p.Seq && (p.From == 0 || c.at < p.From) {
				p.From = c.at
			}
		}
	}
	if p.stood > p.called {
		p.To = p.stood
	}
	if p.Exit != nil && p.Exit.Time < othersStood && !flight && !p.unnumbered {
		p.To = othersStood
	} else {
		p.Exit = nil
	}
	return len(p.Arrived) > 0 && p.To > p.From
}
