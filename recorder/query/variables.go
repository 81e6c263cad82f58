package query

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Number is a value of a variable, with all its 64 bits.
type Number struct {
	Kind recorder.NumberKind
	Bits int64
}

// Float returns the nearest float.
func (n Number) Float() float64 { return n.Kind.Float(n.Bits) }

// String gives an integer exactly, and a float to six digits.
func (n Number) String() string {
	switch {
	case n.Kind == recorder.Float:
		return strconv.FormatFloat(n.Float(), 'g', 6, 64)
	case n.Kind == recorder.Unsigned && n.Bits < 0:
		return fmt.Sprintf("%#x", uint64(n.Bits))
	}
	return format.Count(n.Bits)
}

// MarshalJSON gives the exact number, or null for a float that JSON lacks.
func (n Number) MarshalJSON() ([]byte, error) {
	switch f := n.Float(); {
	case n.Kind == recorder.Unsigned:
		return strconv.AppendUint(nil, uint64(n.Bits), 10), nil
	case n.Kind != recorder.Float:
		return strconv.AppendInt(nil, n.Bits, 10), nil
	case math.IsNaN(f) || math.IsInf(f, 0):
		return []byte("null"), nil
	default:
		return strconv.AppendFloat(nil, f, 'g', -1, 64), nil
	}
}

func (n Number) less(other Number) bool {
	switch n.Kind {
	case recorder.Float:
		return n.Float() < other.Float()
	case recorder.Unsigned:
		return uint64(n.Bits) < uint64(other.Bits)
	default:
		return n.Bits < other.Bits
	}
}

// An Extent is the values that a variable had in some time.
type Extent struct {
	Min, Max, Last Number
	Known          bool
}

func (e *Extent) add(n Number) {
	if !e.Known || math.IsNaN(e.Min.Float()) {
		e.Min, e.Max, e.Known = n, n, true
	}
	if e.Last = n; n.less(e.Min) {
		e.Min = n
	} else if e.Max.less(n) {
		e.Max = n
	}
}

// String gives "7", or "3 to 17".
func (e Extent) String() string {
	if e.Min == e.Max {
		return e.Min.String()
	}
	return e.Min.String() + " to " + e.Max.String()
}

// A Variable is a number of one process that was polled.
type Variable struct {
	Host string
	PID  int
	Rank int
	Name string
	Extent
	Mean    float64 // over time
	Changes int64   // that were seen
	Buckets []Extent

	metric  recorder.Metric
	held    Number
	heldAt  recorder.Time
	covered float64 // nanoseconds
}

// Variables describes the polled values in the range, by host, name and pid, with the range divided into buckets. A
// value counts until the next is read, or for 2 s.
func (s *Session) Variables(f Filter, buckets int) (all []Variable) {
	type key struct {
		host string
		wire.Gauge
	}
	a, end, found := s.axisOf(f, buckets), s.Overview().End, map[key]*Variable{}
	f.From, f.To = max(1, a.from.Add(-heldFor)), a.to
	s.eachReading(f, func(in *file, g wire.Gauge) bool {
		return isVariable(g) && f.wantsProcess(in, g.PID)
	}, func(in *file, g wire.Gauge, at recorder.Time, bits int64) {
		v := found[key{in.host, g}]
		if v == nil {
			v = &Variable{Host: in.host, PID: g.PID, Rank: in.rankOf(g.PID), metric: recorder.Metric(g.Metric), Buckets: make([]Extent, a.buckets)}
			v.Name, v.held.Kind, _ = v.metric.Variable()
			found[key{in.host, g}] = v
		} else if v.hold(a, at); bits != v.held.Bits && at >= a.from {
			v.Changes++
		}
		v.held.Bits, v.heldAt = bits, at
	})
	for _, v := range sortedBy(found, func(a, b *Variable) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.metric, b.metric), cmp.Compare(a.PID, b.PID))
	}) {
		if v.hold(a, end); v.Known {
			all = append(all, *v)
		}
	}
	return all
}

func isVariable(g wire.Gauge) bool {
	_, _, ok := recorder.Metric(g.Metric).Variable()
	return ok
}

// hold counts the last reading up to a time.
func (v *Variable) hold(a axis, until recorder.Time) {
	from, to := max(v.heldAt, a.from), min(max(until, v.heldAt+1), v.heldAt.Add(heldFor), a.to)
	if to <= from {
		return
	}
	v.add(v.held)
	v.covered += float64(to - from)
	v.Mean += (v.held.Float() - v.Mean) * float64(to-from) / v.covered
	for i, last := a.cover(from, to); i <= last; i++ {
		v.Buckets[i].add(v.held)
	}
}

// variableLanes has a lane for each variable. Its cells hold the largest value, from 0 for the least of the range to 100
// for the most, and their names say the values.
func (s *Session) variableLanes(f Filter, cells int) (lanes []*Lane) {
	all, named := s.Variables(f, cells), map[string]int{}
	for _, v := range all {
		named[v.Name]++
	}
	for _, v := range all[:min(len(all), mostLanes)] {
		l := &Lane{LaneID: LaneID{Kind: LaneValue, Host: v.Host, PID: v.PID, Metric: v.metric}, Title: v.Name, Cells: make([]Cell, cells)}
		if named[v.Name] > 1 {
			l.Title = fmt.Sprint(v.PID, " ", v.Name)
		}
		for i, b := range v.Buckets {
			height := (b.Max.Float() - v.Min.Float()) / (v.Max.Float() - v.Min.Float())
			if math.IsNaN(height) {
				height = 0
			}
			if b.Known {
				l.Cells[i] = Cell{Busy: float32(100 * height), Name: b.String(), Known: true}
			}
		}
		lanes = append(lanes, l)
	}
	return lanes
}

// WhyNoVariables explains that nothing was polled.
func (s *Session) WhyNoVariables() string {
	return s.Overview().whyNothingFrom(recorder.PollProbe, "values", "--poll VARIABLE")
}

// whyNothingFrom explains the silence of a probe that runs only with a flag.
func (o Overview) whyNothingFrom(probe, what, flag string) string {
	for _, p := range o.Probes {
		switch {
		case p.Name != probe || p.State == recorder.ProbeOff:
		case p.State == recorder.ProbeWaiting && p.Cause != "" || p.State == recorder.ProbeUnavailable:
			return "No " + what + ": " + p.Cause + ". " + p.Remedy
		default:
			return "No " + what + " in this range."
		}
	}
	return "No " + what + ": record with " + flag + "."
}
