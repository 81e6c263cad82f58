package foreign

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"xtop/internal/fault"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A speedscope file has shared frames and profiles, in either order. A sampled profile lists stacks and weights, and
// tells their order but not their times. An evented one opens and closes frames at given times.
type speedscope struct {
	*jsonReader
	found    bool
	shared   []recorder.Frame
	profiles []speedscopeProfile

	// The stacks of all profiles, as a tree whose root is 0.
	nodes   []stackNode
	nodeIDs map[stackNode]uint32
}

type stackNode struct{ parent, frame uint32 }

type speedscopeProfile struct {
	name, unit string
	evented    bool
	stacks     []uint32
	// values has the weight of each stack, or for an evented profile when it began.
	values []float64
}

func (s *speedscope) readMember(key string) bool {
	switch key {
	case "shared":
		for key := range s.members() {
			if string(key) != "frames" {
				s.skip()
				continue
			}
			for range s.elements() {
				s.readFrame()
			}
		}
	case "profiles":
		s.found = true
		for range s.elements() {
			s.readProfile()
		}
	default:
		return false
	}
	return true
}

func (s *speedscope) readFrame() {
	var symbol recorder.Symbol
	for key := range s.members() {
		switch string(key) {
		case "name":
			symbol.Name = s.text()
		case "file":
			symbol.File = s.text()
		case "line":
			symbol.Line = int(s.whole(0))
		default:
			s.skip()
		}
	}
	symbol.Kind = kindOfFile(symbol.File)
	s.shared = append(s.shared, s.frame(symbol, ""))
	s.hold(64)
}

func (s *speedscope) readProfile() {
	var p speedscopeProfile
	for key := range s.members() {
		switch string(key) {
		case "name":
			p.name = s.text()
		case "unit":
			p.unit = s.text()
		case "samples":
			for range s.elements() {
				var node uint32
				for range s.elements() {
					node = s.child(node, s.whole(-1))
				}
				p.stacks = append(p.stacks, node)
				s.hold(8)
			}
		case "weights":
			for range s.elements() {
				p.values = append(p.values, s.value())
				s.hold(16)
			}
		case "events":
			p.evented = true
			s.readEvents(&p)
		default:
			s.skip()
		}
	}
	if len(p.stacks) != len(p.values) {
		s.badf("a profile has %d samples and %d weights", len(p.stacks), len(p.values))
	}
	s.profiles = append(s.profiles, p)
	s.hold(heldPerName + len(p.name) + len(p.unit))
}

func (s *speedscope) value() float64 {
	v, err := strconv.ParseFloat(string(s.scalar()), 64)
	if err != nil || !(v >= 0) || math.IsInf(v, 0) {
		s.badf("want a number that is not negative")
	}
	return v
}

func (s *speedscope) child(parent uint32, frame int64) uint32 {
	if s.nodes == nil {
		s.nodes, s.nodeIDs = make([]stackNode, 1), map[stackNode]uint32{}
	}
	if frame < 0 || frame > math.MaxUint32 {
		s.badf("want the index of a frame")
	}
	node := stackNode{parent, uint32(frame)}
	if s.nodeIDs[node] == 0 {
		s.nodeIDs[node], s.nodes = uint32(len(s.nodes)), append(s.nodes, node)
		s.hold(64)
	}
	return s.nodeIDs[node]
}

func (s *speedscope) readEvents(p *speedscopeProfile) {
	var node uint32
	var last float64
	for range s.elements() {
		opens, frame, at := false, int64(-1), -1.0
		for key := range s.members() {
			switch string(key) {
			case "type":
				opens = string(s.scalar()) == "O"
			case "frame":
				frame = s.whole(-1)
			case "at":
				at = s.value()
			default:
				s.skip()
			}
		}
		switch {
		case at < last:
			s.badf("an event is earlier than the one before it")
		case opens:
			node = s.child(node, frame)
		case node == 0 || int64(s.nodes[node].frame) != frame:
			s.badf("an event closes a frame that is not the last one opened")
		default:
			node = s.nodes[node].parent
		}
		last, p.stacks, p.values = at, append(p.stacks, node), append(p.values, at)
		s.hold(24)
	}
}

// measure names a unit for --measure, and gives the factor to xtop's.
func (p *speedscopeProfile) measure() (name string, m recorder.Measure, scale float64) {
	switch {
	case timeUnits[p.unit] > 0:
		return "time", recorder.Measure{Name: "time", Unit: recorder.Nanoseconds}, float64(timeUnits[p.unit])
	case p.unit == recorder.Bytes:
		return "memory", recorder.Measure{Name: "memory", Unit: recorder.Bytes}, 1
	}
	return "samples", m, 1
}

func (s *speedscope) convert() error {
	if i := slices.IndexFunc(s.nodes, func(n stackNode) bool { return int(n.frame) >= len(s.shared) }); i >= 0 {
		return fault.New("Copy or write it again.", "%s refers to frame %d, and has only %d", s.name, s.nodes[i].frame, len(s.shared))
	}
	var names []string
	in, chosen, first := recorder.Import{Format: "speedscope"}, s.Measure, math.Inf(1)
	var kept []*speedscopeProfile
	for i := range s.profiles {
		p := &s.profiles[i]
		name, measure, scale := p.measure()
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if chosen = cmp.Or(chosen, name); name == chosen && len(p.values) > 0 {
			kept, first = append(kept, p), min(first, p.values[0]*scale)
			in.Measure, in.Untimed = measure, in.Untimed || !p.evented || name != "time"
		}
	}
	if s.Measure != "" && !slices.Contains(names, chosen) {
		return s.noSuchMeasure(names)
	}
	s.noteOthers(chosen, names)
	in.Untimed = in.Untimed || len(kept) == 0
	in.Tiled = !in.Untimed
	s.start(recorder.Options{Import: in}, 0)
	var fractions rounder
	for i, p := range kept {
		s.emit(&recorder.Thread{Time: origin, TID: i + 1, Name: p.name})
		s.addProfile(p, i+1, in, first, &fractions)
	}
	if fractions.rounded && in.Name != "time" {
		s.notef("rounded its weights to whole numbers, keeping their sum.")
	}
	return nil
}

func (s *speedscope) addProfile(p *speedscopeProfile, tid int, in recorder.Import, first float64, fractions *rounder) {
	_, _, scale := p.measure()
	var frames []recorder.Frame
	for i := 0; i < len(p.stacks) && s.err == nil; i++ {
		sample, value := recorder.Sample{Time: origin, TID: tid}, p.values[i]
		if p.evented {
			if p.stacks[i] == 0 || i+1 == len(p.stacks) {
				continue
			}
			value = p.values[i+1] - value
		}
		weight := fractions.round(value * scale)
		if weight <= 0 {
			continue
		}
		if in.Tiled {
			since := int64(min(p.values[i]*scale-first+0.5, maxTotal))
			sample.Time = s.at(since)
			s.at(since + weight)
		}
		if sample.Count = weight; in.Name != "" {
			sample.Count, sample.Period = 1, time.Duration(weight)
		}
		frames = frames[:0]
		for node := p.stacks[i]; node != 0 && len(frames) <= wire.MaxDepth; node = s.nodes[node].parent {
			frames = append(frames, s.shared[s.nodes[node].frame])
		}
		sample.Stack.Frames = frames
		s.add(sample)
	}
}
