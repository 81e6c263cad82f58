package query

import (
	"slices"
	"time"

	"xtop/recorder"
)

// mostSightings, of each host, are read to set its clock.
const mostSightings = 1 << 15

// A sighting is what some hosts saw of an exchange.
type sighting struct {
	called recorder.Time // by the last of their ranks
	ended  recorder.Time // on the first; 0 if none was timed
}

type sightings map[exchange]sighting

func (all sightings) add(e exchange, s sighting) {
	if old, known := all[e]; known {
		s.called = max(s.called, old.called)
		if s.ended == 0 || old.ended != 0 && old.ended < s.ended {
			s.ended = old.ended
		}
	}
	all[e] = s
}

// needsEveryRank reports whether an operation can end on no rank before all have begun it.
func needsEveryRank(op string) bool {
	return op == "AllReduce" || op == "AllGather" || op == "ReduceScatter"
}

// alignByCollectives corrects the hosts' times of day. Each is set by those already set, beginning with the first.
func (s *Session) alignByCollectives() {
	var hosts []string
	for _, f := range s.files {
		if slices.ContainsFunc(f.state.probes, isCollecting) && !slices.Contains(hosts, f.host) {
			hosts = append(hosts, f.host)
		}
	}
	if len(hosts) < 2 {
		return
	}
	seen := map[string]sightings{}
	for _, host := range hosts {
		seen[host] = s.sightingsOf(host)
	}
	set := seen[hosts[0]]
	for left := hosts[1:]; len(left) > 0; {
		i, shift := nextToSet(set, left, seen)
		host := left[i]
		left, s.shifted = slices.Delete(left, i, i+1), max(s.shifted, shift.Abs())
		for _, f := range s.files {
			if f.host == host {
				f.origin = f.origin.Add(shift)
			}
		}
		for e, at := range seen[host] {
			if at.called = at.called.Add(shift); at.ended != 0 {
				at.ended = at.ended.Add(shift)
			}
			set.add(e, at)
		}
	}
}

func (s *Session) sightingsOf(host string) sightings {
	own := sightings{}
	s.visit(Filter{Hosts: []string{host}}, func(sel *selection) {
		if len(own) >= mostSightings {
			return
		}
		sel.eachCollective(func(c Collective) {
			if c.Seq != 0 && c.Bytes > 0 && needsEveryRank(c.Op) {
				own.add(c.exchange(), sighting{c.Entry, c.End})
			}
		}, nil)
	})
	return own
}

// nextToSet prefers a host that has timed a collective with those that are set, and then one that has any with them.
func nextToSet(set sightings, hosts []string, seen map[string]sightings) (index int, shift time.Duration) {
	for i, host := range hosts {
		by, measured := offset(set, seen[host])
		if measured {
			return i, by
		}
		if shift == 0 && by != 0 {
			index, shift = i, by
		}
	}
	return index, shift
}

// offset returns what to add to a host's times. Ranks end a collective together, so where both sides timed some, it is
// measured. Otherwise it is the least by which no collective ends before its last call.
func offset(set, own sightings) (by time.Duration, measured bool) {
	var gaps []time.Duration
	var forward, back time.Duration
	for e, mine := range own {
		switch theirs, shared := set[e]; {
		case !shared:
		case mine.ended != 0 && theirs.ended != 0:
			gaps = append(gaps, theirs.ended.Sub(mine.ended))
		case mine.ended != 0:
			forward = max(forward, theirs.called.Sub(mine.ended))
		case theirs.ended != 0:
			back = max(back, mine.called.Sub(theirs.ended))
		}
	}
	if len(gaps) == 0 {
		return forward - back, false
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2], true
}
