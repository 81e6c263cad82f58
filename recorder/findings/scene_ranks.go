package findings

import (
	"slices"
	"sort"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// ranked is what a process did with its peers in a scene.
type ranked struct {
	exchanges bool          // the nccl probe has seen it take part in collectives
	exposed   time.Duration // in which its GPU did nothing else
	measured  bool          // their overlap with its other work is known
	// late and early are by how much its calls came after the middle rank's, and before the last one's.
	late, early time.Duration
}

// A member is a process's part in the collectives of the range that was asked about.
type member struct {
	rows        []*query.Collective // by entry
	late, early []interval
}

func (s *scene) readMembers() map[processID]*member {
	members, rows := map[processID]*member{}, s.collectives().Rows
	for i := range rows {
		id := processID{rows[i].Host, rows[i].PID}
		if members[id] == nil {
			members[id] = &member{}
		}
		members[id].rows = append(members[id].rows, &rows[i])
	}
	if len(members) == 0 {
		return nil
	}
	steps := map[processID][]recorder.Time{}
	s.session.EachSpan(s.filter, func(span query.Span) {
		if id := (processID{span.Host, span.PID}); span.Kind == recorder.SpanStep {
			steps[id] = append(steps[id], span.Start, span.End)
		}
	})
	for id, m := range members {
		slices.Sort(steps[id])
		m.findDelays(steps[id])
	}
	return members
}

// findDelays keeps the longest delay of each step, since a host that is late for one collective is as late for the next
// until the ranks have waited for each other. Where there are no steps, a second is taken for one.
func (m *member) findDelays(cuts []recorder.Time) {
	var began recorder.Time
	for _, c := range m.rows {
		passed := sort.Search(len(cuts), func(i int) bool { return cuts[i] > c.Entry })
		inStep := passed > 0 && passed < len(cuts)
		if len(m.late) == 0 || passed > 0 && cuts[passed-1] > began || !inStep && c.Entry.Sub(began) > time.Second {
			m.late, m.early, began = append(m.late, interval{}), append(m.early, interval{}), c.Entry
		}
		if late := &m.late[len(m.late)-1]; c.CalledLate > late.length() {
			*late = interval{c.Entry.Add(-c.CalledLate), c.Entry}
		}
		if early := &m.early[len(m.early)-1]; c.CalledEarly > early.length() {
			*early = interval{c.Entry, c.Entry.Add(c.CalledEarly)}
		}
	}
}

func (m *member) within(i interval) []*query.Collective {
	before := func(t recorder.Time) int {
		return sort.Search(len(m.rows), func(i int) bool { return m.rows[i].Entry >= t })
	}
	return m.rows[before(i.from):before(i.to)]
}

// inside adds up the parts of some intervals that lie in this one.
func (i interval) inside(others []interval) (sum time.Duration) {
	for _, other := range others {
		sum += max(0, min(i.to, other.to).Sub(max(i.from, other.from)))
	}
	return min(sum, i.length())
}

// exposedEach returns the mean time for which a kernel of these collectives had the GPU to itself, if any was measured.
func exposedEach(rows []*query.Collective) (time.Duration, bool) {
	var sum time.Duration
	var kernels float64
	for _, c := range rows {
		if exposed, known := c.Exposed(); known {
			sum, kernels = sum+exposed, kernels+1/float64(c.Group)
		}
	}
	return share(sum, 1/max(1, kernels)), kernels > 0
}

// measureExchanges multiplies the exact count of a process's collective kernels by what the timed ones show.
func (s *scene) measureExchanges(p *process) {
	m := s.whole.members()[processID{p.Host, p.PID}]
	if p.exchanges = m != nil && s.to > s.whole.collectives().Since; !p.exchanges {
		return
	}
	if p.Rank == recorder.NoRank { // its launcher has not told it through the environment
		if widest := slices.MaxFunc(m.rows, func(a, b *query.Collective) int { return a.Ranks - b.Ranks }); widest.Ranks > 1 {
			p.Rank = widest.Rank
		}
	}
	p.late, p.early = s.inside(m.late), s.inside(m.early)
	// A step's collectives differ widely, so a few say less than all of the range's.
	const few = 20
	rows := m.within(s.interval)
	if timed := slices.DeleteFunc(slices.Clone(rows), func(c *query.Collective) bool { return c.Overlap < 0 }); len(timed) < min(few, len(rows)) || len(rows) == 0 {
		rows = m.rows
	}
	var each time.Duration
	each, p.measured = exposedEach(rows)
	for _, w := range p.Work {
		if run, _ := s.run(w); isCollective(w) && p.measured {
			p.exposed += each * time.Duration(w.Count)
		} else if isCollective(w) {
			p.exposed += run
		}
	}
	p.exposed = min(p.exposed, p.life)
}

func isCollective(w *query.WorkTotals) bool {
	return w.Kind == recorder.LaunchKernel && recorder.IsCollectiveKernel(w.Name)
}

// peers returns the processes that take part in collectives, and of which enough is known.
func (s *scene) peers() []*process {
	return slices.DeleteFunc(slices.Clone(s.processes), func(p *process) bool { return !p.exchanges || !p.drives })
}
