package query

import (
	"cmp"
	"sync"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Profile is the stacks that a Filter selected, added up.
type Profile struct {
	Weight   Weight
	Measure  recorder.Measure // takes the place of CPU samples in an imported profile
	Total    int64            // in the unit of Weight, or of Measure
	Samples  int64            // CPU samples, or other events with a stack
	Complete int64            // the Samples whose stack reaches its root
	Cuts     map[recorder.Cut]int64
	CPUTime  time.Duration // what the CPU samples stand for
	// Estimated is set when weights were scaled up from a share of the launches, waits or amounts.
	Estimated bool
	Waits     WaitTotals

	locations []location
	tree      tree // of locations

	mu   sync.Mutex
	view *view // the last one asked for
}

// A tree holds call paths. Branch 0 is the root, and a branch comes after its parent.
type tree struct {
	branches []branch
	byLabel  map[uint64]uint32 // while it is built
}

type branch struct {
	parent, label uint32
	self          int64
}

func newTree() tree { return tree{branches: make([]branch, 1), byLabel: map[uint64]uint32{}} }

func (t *tree) child(parent, label uint32) uint32 {
	key := uint64(parent)<<32 | uint64(label)
	id, ok := t.byLabel[key]
	if !ok {
		id = uint32(len(t.branches))
		t.byLabel[key] = id
		t.branches = append(t.branches, branch{parent: parent, label: label})
	}
	return id
}

// childWithin is child for a tree that may not grow past limit branches. It reports false if it would have to.
func (t *tree) childWithin(limit int, parent, label uint32) (uint32, bool) {
	if len(t.branches) < limit {
		return t.child(parent, label), true
	}
	id, ok := t.byLabel[uint64(parent)<<32|uint64(label)]
	return id, ok
}

// totals returns the weight of each branch with all below it.
func (t *tree) totals() []int64 {
	totals := make([]int64, len(t.branches))
	for i := len(totals) - 1; i >= 0; i-- {
		if totals[i] += t.branches[i].self; i > 0 {
			totals[t.branches[i].parent] += totals[i]
		}
	}
	return totals
}

// A builder merges the stacks of many segments into a Profile.
type builder struct {
	*Profile
	locationIDs map[location]uint32

	// Of the current segment.
	from     *dictionary
	branchOf []uint32    // by node; 0 until it is needed
	labelsOf [][2]uint32 // by frame, a range of labels
	labels   []uint32
	scratch  []location
}

// Profile adds up the selected stacks.
func (s *Session) Profile(f Filter, w Weight) *Profile {
	b := builder{
		Profile:     &Profile{Weight: w, Cuts: map[recorder.Cut]int64{}, tree: newTree()},
		locationIDs: map[location]uint32{},
	}
	switch w {
	case CPU:
		b.Measure = s.Overview().Import.Measure
		s.visit(f, b.addSamples)
	case GPU:
		b.addGPUTime(s, f)
		b.Estimated = b.Estimated || lostLaunches(s.Overview(), f.From)
	case OffCPU, Wall:
		b.addWaits(s, f)
	case Hot, Cold:
		b.addHeat(s, f)
	default:
		b.addAmounts(s, f)
	}
	b.tree.byLabel = nil
	return b.Profile
}

func (b *builder) addSamples(sel *selection) {
	if len(sel.sampleChunks) == 0 {
		return
	}
	b.enter(sel)
	type sum struct{ samples, periods int64 }
	sums := make([]sum, len(sel.nodes))
	sel.eachSample(wire.TableStackCounts, func(c wire.SampleCount) {
		s := entry(sums, c.Stack)
		s.samples, s.periods = s.samples+int64(c.Samples), s.periods+int64(c.Samples*c.Period)
	})
	for stack, s := range sums {
		switch {
		case s.samples <= 0:
		case b.IsSamples():
			b.charge(b.stack(uint32(stack), s.samples), s.samples)
			b.CPUTime += time.Duration(s.periods)
		default:
			b.charge(b.stack(uint32(stack), s.samples), s.periods)
		}
	}
}

func (b *builder) enter(sel *selection) {
	sel.loadDictionary()
	b.from, b.labels = &sel.dictionary, b.labels[:0]
	b.branchOf, b.labelsOf = make([]uint32, len(sel.nodes)), make([][2]uint32, len(sel.frames))
}

// stack counts n occurrences of a stack of the current segment, and returns its branch.
func (b *builder) stack(id uint32, n int64) uint32 {
	b.Samples += n
	if id == 0 || int(id) >= len(b.from.nodes) {
		return b.tree.child(0, b.label(marker(damagedName)))
	}
	if cut := b.from.nodes[id].cut; cut == recorder.Complete {
		b.Complete += n
	} else {
		b.Cuts[cut] += n
	}
	return b.branch(id)
}

func (b *builder) branch(id uint32) uint32 {
	if id == 0 || b.branchOf[id] != 0 {
		return b.branchOf[id]
	}
	n := b.from.nodes[id]
	at := b.branch(n.parent)
	labels := entry(b.labelsOf, n.frame)
	if labels[1] == 0 || n.frame == 0 {
		b.scratch = b.from.appendLocations(b.scratch[:0], n)
		labels[0] = uint32(len(b.labels))
		for _, l := range b.scratch {
			b.labels = append(b.labels, b.label(l))
		}
		labels[1] = uint32(len(b.labels))
	}
	for _, label := range b.labels[labels[0]:labels[1]] {
		at = b.descend(at, label)
	}
	b.branchOf[id] = at
	return at
}

// maxBranches bounds the memory of a profile. Call paths first seen after it end in a marker.
var maxBranches = 1 << 23

func (b *builder) descend(at, label uint32) uint32 {
	if next, ok := b.tree.childWithin(maxBranches, at, label); ok {
		return next
	}
	overflow := b.label(marker("[too many call paths]"))
	if b.tree.branches[at].label == overflow {
		return at
	}
	return b.tree.child(at, overflow)
}

func (b *builder) label(l location) uint32 {
	id, ok := b.locationIDs[l]
	if !ok {
		id = uint32(len(b.locations))
		b.locationIDs[l] = id
		b.locations = append(b.locations, l)
	}
	return id
}

// A Usage is the CPU samples of one thread.
type Usage struct {
	Host     string
	PID, TID int
	Samples  int64
	CPUTime  time.Duration
}

// Usage returns the threads with samples, busiest first.
func (s *Session) Usage(f Filter) []Usage {
	threads := map[Usage]Usage{}
	s.visit(f, func(sel *selection) {
		sel.loadDictionary()
		byLane := make([]Usage, len(sel.lanes))
		sel.eachSample(wire.TableThreadCounts, func(c wire.SampleCount) {
			u := entry(byLane, c.Lane)
			u.Samples += int64(c.Samples)
			if sel.file.begin.Measure == "" {
				u.CPUTime += time.Duration(c.Samples * c.Period)
			}
		})
		for lane, u := range byLane {
			if u.Samples > 0 {
				key := Usage{Host: sel.file.host, PID: sel.lanes[lane].PID, TID: sel.lanes[lane].TID}
				sum := key
				sum.Samples, sum.CPUTime = threads[key].Samples+u.Samples, threads[key].CPUTime+u.CPUTime
				threads[key] = sum
			}
		}
	})
	return sortedBy(threads, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID), cmp.Compare(a.TID, b.TID))
	})
}
