// Package findings says what made a job slow, from queries alone, so that it works live and on any recording.
//
// A range is cut into slices of a second or more, and each rule says what its cause cost each process in each slice.
// Where one passes its threshold, the rules look again at the whole episode, in which the grain of the data matters less.
// To add a rule, give it a file and a line in rules.go.
package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
)

// A Finding is one cause of lost time.
type Finding struct {
	Kind     string
	From, To recorder.Time // from when it was first seen to when it last was
	// Cost is the time that the process which suffered most would have saved without the cause.
	Cost     time.Duration
	Evidence string
	Advice   string

	// Where to look: a process, a thread of it or 0, and the slice in which the cause cost most.
	Host               string
	PID, TID           int
	WorstFrom, WorstTo recorder.Time
}

const (
	// threshold is the share of a slice that a cause must cost.
	threshold = 0.1
	// A cause that has ended is a finding if it cost this much, or this share of the range.
	notableCost, notableShare = 500 * time.Millisecond, 0.05

	// Slices double in length until there are no more than this, for all recordings together.
	mostSlices, mostSlicesOfOne, fewestSlices = 512, 128, 4
	// settled is how old a live session's data is before no more of it is expected.
	settled = 4 * time.Second
)

// A Finder looks at one session, and remembers what it has seen in the slices of the last range.
type Finder struct {
	session *query.Session
	who     string
	slices  map[interval][]loss
}

type interval struct{ from, to recorder.Time }

func (i interval) length() time.Duration { return i.to.Sub(i.from) }

// New returns a Finder, which serves one goroutine.
func New(s *query.Session) *Finder { return &Finder{session: s} }

// Find returns the findings of the selected range, costliest first.
func (f *Finder) Find(filter query.Filter) []Finding {
	o := f.session.Overview()
	if filter.From, filter.To = o.Span(filter); o.Import.Untimed || filter.To.Sub(filter.From) <= 0 || tooClose(o, filter) {
		return nil
	}
	whole := newRange(f.session, o, filter)
	cuts, lost := f.survey(whole)

	var losses []loss
	for first := 0; first < len(cuts); first++ {
		if len(lost[first]) == 0 {
			continue
		}
		// An episode goes on over two quiet slices, and takes in one at each end.
		last := first
		for next := first + 1; next < min(len(cuts), last+4); next++ {
			if len(lost[next]) > 0 {
				last = next
			}
		}
		episode := whole.part(interval{cuts[max(0, first-1)].from, cuts[min(len(cuts)-1, last+1)].to})
		losses = append(losses, confirm(episode.losses(), lost[first:last+1])...)
		first = last
	}
	found := merge(losses, whole)
	for _, r := range rules {
		if r.survey != nil {
			for _, finding := range r.survey(whole) {
				finding.Kind = r.kind
				found = append(found, finding)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Finding) int { return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(a.Kind, b.Kind)) })
	return found
}

// tooClose reports whether a flight recording has no sums for the range, which would make its job look idle.
func tooClose(o query.Overview, f query.Filter) bool {
	return o.Flight && f.To.Sub(f.From) < min(recorder.FlightGrain, o.Duration())
}

// survey returns the slices of a range, and the losses that pass the threshold in each.
func (f *Finder) survey(whole *scene) (cuts []interval, lost [][]loss) {
	o, length := whole.overview, time.Second
	for most := min(max(mostSlices/max(1, len(o.Paths)), fewestSlices), mostSlicesOfOne); whole.length()/length > time.Duration(most); {
		length *= 2
	}
	if o.Flight {
		length = max(2*length, recorder.FlightGrain) / recorder.FlightGrain * recorder.FlightGrain
	}
	known, who := f.slices, whole.filter.Who()
	if who != f.who {
		known = nil
	}
	f.slices, f.who = map[interval][]loss{}, who
	for from := whole.from; from < whole.to; {
		// Slices keep their places as a live range moves on. In a flight recording a shorter one would have no sums.
		step := length - from.Sub(o.Start)%length
		if o.Flight {
			step = length
		}
		cut := interval{from, whole.to}
		if left := whole.to.Sub(from) - step; left > 0 && (!o.Flight || left >= length) {
			cut.to = from.Add(step)
		}
		losses, ok := known[cut]
		if !ok {
			s := whole.part(cut)
			least := time.Duration(threshold * float64(min(length, whole.length())))
			losses = slices.DeleteFunc(s.losses(), func(l loss) bool { return l.cost < least || s.importing(l.process) })
		}
		if !o.Live || o.End.Sub(cut.to) > settled {
			f.slices[cut] = losses
		}
		cuts, lost, from = append(cuts, cut), append(lost, losses), cut.to
	}
	return cuts, lost
}

// confirm keeps those losses of an episode that its slices had too, and that were no accident of how it was sliced.
func confirm(episode []loss, sliced [][]loss) []loss {
	type sighting struct {
		interval
		worst  loss
		length time.Duration
	}
	sightings := map[subject]*sighting{}
	for _, l := range slices.Concat(sliced...) {
		s := sightings[l.subject]
		if s == nil {
			s = &sighting{interval: l.seen}
			sightings[l.subject] = s
		}
		if s.to, s.length = l.seen.to, s.length+l.seen.length(); l.cost > s.worst.cost {
			s.worst = l
		}
	}
	var kept []loss
	for _, l := range episode {
		if s := sightings[l.subject]; s != nil && float64(l.cost) >= threshold*float64(s.length) {
			l.seen, l.worst, l.cost = s.interval, s.worst.seen, min(l.cost, l.seen.length())
			kept = append(kept, l)
		}
	}
	return kept
}

// merge makes one finding of each kind. A process's episodes add up; processes run side by side, so they do not.
func merge(losses []loss, whole *scene) []Finding {
	slices.SortStableFunc(losses, func(a, b loss) int { return cmp.Compare(b.cost, a.cost) })
	var sums []*loss
	bySubject := map[subject]*loss{}
	for _, l := range losses {
		if sum := bySubject[l.subject]; sum != nil {
			sum.cost, sum.seen = sum.cost+l.cost, interval{min(sum.seen.from, l.seen.from), max(sum.seen.to, l.seen.to)}
		} else {
			bySubject[l.subject], sums = &l, append(sums, &l)
		}
	}
	sums = slices.DeleteFunc(sums, func(l *loss) bool {
		goesOn := whole.overview.Live && whole.overview.End.Sub(l.seen.to) < 2*time.Second
		return !goesOn && l.cost < notableCost && float64(l.cost) < notableShare*float64(whole.length())
	})
	slices.SortStableFunc(sums, func(a, b *loss) int { return cmp.Compare(b.cost, a.cost) })
	var found []Finding
	others := map[string]int{}
	for _, l := range sums {
		if others[l.kind]++; others[l.kind] == 1 {
			found = append(found, Finding{
				Kind: l.kind, From: l.seen.from, To: l.seen.to, Cost: l.cost, Evidence: l.evidence, Advice: l.advice,
				Host: l.process.host, PID: l.process.pid, TID: l.tid, WorstFrom: l.worst.from, WorstTo: l.worst.to,
			})
		}
	}
	for i := range found {
		if n := others[found[i].Kind] - 1; n > 0 {
			found[i].Evidence += fmt.Sprintf(" It also affects %d more of the job's processes.", n)
		}
	}
	return found
}

// WhyNone explains an empty list of findings, and names the probes without which some cannot be made.
func WhyNone(o query.Overview) string {
	var blind []string
	for _, probe := range []string{"offcpu", "faults", "net"} {
		if o.Blind(probe) {
			blind = append(blind, probe)
		}
	}
	why := "No findings: no known cause cost a tenth of the time."
	if o.Flight {
		why += " In a flight recording they need a range of 30 s."
	}
	if len(blind) > 0 {
		why += " Some need a probe that did not run: " + strings.Join(blind, ", ") + "."
	}
	return why
}
