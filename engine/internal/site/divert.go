package site

import (
	"slices"

	"xtop/engine/internal/site/x86"
)

// To hook an instruction, every way of reaching it must be diverted to a trampoline, where a copy runs. A way is
// diverted by a door: a jump written over an instruction. If there is no room for a door at the instruction itself,
// all the instructions that lead to it are diverted in turn. A door longer than its instruction buries the next
// ones, which is safe once all that leads to them is diverted. A two-byte door leads to an island: a full jump in
// padding or in buried code nearby.
//
// The search for doors backtracks, and is tried with more and more means.

// An effort is what one search may use.
type effort struct {
	hops    int  // how many branches may be followed back
	islands bool // in bytes that are free already
	carve   bool // islands in room made by diverting other code
	pun     bool // doors whose last byte is the next instruction's first, which restricts where they can lead
	push    bool // moved calls, which upset the processor's prediction of returns
}

var efforts = []effort{
	{},
	{hops: 1},
	{hops: 1, islands: true},
	{hops: 3, islands: true},
	{islands: true, pun: true},
	{hops: 1, islands: true, carve: true},
	{hops: 8, islands: true, pun: true},
	{hops: 3, islands: true, pun: true, push: true},
	{hops: 8, islands: true, pun: true, push: true, carve: true},
}

// maxSteps bounds one search.
const maxSteps = 2000

// A fate is what becomes of an instruction.
type fate uint8

const (
	untouched fate = iota
	copied         // runs in the trampoline only
	visited        // the trampoline runs its hooks, and jumps to it
)

type door struct {
	size   uint64 // bytes written
	island uint64 // where a short door leads
}

// claims holds the bytes of a file that a plan overwrites or depends on.
type claims map[uint64]bool

// A solver finds the doors of one function.
type solver struct {
	*graph
	effort
	claims claims
	spare  func() []Range // the neighbours' padding
	fates  []fate
	doors  map[int]door
	late   int // the instruction from which reachLate reaches the entry, or 0
	steps  int
	undo   []func()
}

// try runs step, and takes back what it did if it fails.
func (s *solver) try(step func() bool) bool {
	mark := len(s.undo)
	if step() {
		return true
	}
	s.rollBack(mark)
	return false
}

func (s *solver) rollBack(mark int) {
	for _, undo := range slices.Backward(s.undo[mark:]) {
		undo()
	}
	s.undo = s.undo[:mark]
}

func (s *solver) setFate(i int, f fate) {
	s.fates[i] = f
	s.undo = append(s.undo, func() { s.fates[i] = untouched })
}

func (s *solver) setDoor(i int, d door) bool {
	old, had := s.doors[i]
	s.doors[i] = d
	s.undo = append(s.undo, func() {
		if s.doors[i] = old; !had {
			delete(s.doors, i)
		}
	})
	return true
}

func (s *solver) free(r Range) bool {
	for addr := r.Start; addr < r.End; addr++ {
		if s.claims[addr] {
			return false
		}
	}
	return true
}

func (s *solver) claim(r Range) bool {
	if !s.free(r) {
		return false
	}
	for addr := r.Start; addr < r.End; addr++ {
		s.claims[addr] = true
	}
	s.undo = append(s.undo, func() {
		for addr := r.Start; addr < r.End; addr++ {
			delete(s.claims, addr)
		}
	})
	return true
}

// reach makes the trampoline pass a point at instruction i.
func (s *solver) reach(kind Kind, i int) bool {
	for _, s.effort = range efforts {
		s.steps = 0
		if s.try(func() bool { return s.arrive(kind, i) && s.exclude(kind, i) && s.sound() }) {
			return true
		}
	}
	return kind == Entry && i == 0 && s.golang != nil && len(s.nodes[0].from) == 0 && s.reachLate()
}

// reachLate reaches the entry of a Go function that has no stack check from one or two instructions further on,
// since its first is a single byte. The trampoline takes the frame down for the hook, and sets it up again.
func (s *solver) reachLate() bool {
	s.effort = effort{islands: true, pun: true}
	for n, prologue := range []string{x86.PushFrame, x86.SetFrame} {
		i := n + 1
		if i >= s.size || string(s.bytes(i-1)) != prologue || len(s.nodes[i].from) > 1 || s.nodes[i].open {
			break
		}
		s.steps = 0
		if s.try(func() bool { return s.divert(i, 0) && s.sound() }) {
			s.late = i
			s.undo = append(s.undo, func() { s.late = 0 })
			return true
		}
	}
	return false
}

func (s *solver) arrive(kind Kind, i int) bool {
	if s.fates[i] != untouched || s.divert(i, s.hops) {
		return true
	}
	if s.nodes[i].open || s.movable(i) || kind == TailCall && s.insts[i].Flow == x86.Branch {
		return false
	}
	s.setFate(i, visited)
	return s.divertAll(i, s.hops)
}

// exclude diverts the branches to i that must not count as passing the point, so that their copies can skip it.
func (s *solver) exclude(kind Kind, i int) bool {
	if kind == SyscallExit && s.nodes[i].open {
		return false
	}
	for _, from := range s.nodes[i].from {
		if (kind == Entry && from >= i || kind == SyscallExit && from != i-1) && !s.divert(from, s.hops) {
			return false
		}
	}
	return true
}

func (s *solver) movable(i int) bool { return !s.nodes[i].stays && (s.push || !s.insts[i].Calls()) }

// divert makes instruction i run in the trampoline only.
func (s *solver) divert(i, hops int) bool {
	if s.fates[i] != untouched {
		return s.fates[i] == copied
	}
	if s.steps++; s.steps > maxSteps || hops < 0 || !s.movable(i) {
		return false
	}
	return s.try(func() bool {
		s.setFate(i, copied)
		return s.try(func() bool { return s.openDoor(i, x86.JumpLen, hops) }) ||
			!s.nodes[i].open && s.try(func() bool { return s.divertAll(i, hops) }) ||
			s.islands && s.try(func() bool { return s.openDoor(i, x86.ShortJumpLen, hops) && s.findIsland(i, hops) }) ||
			s.pun && s.try(func() bool { return s.openPun(i) })
	})
}

// divertAll diverts the instructions that lead to i.
func (s *solver) divertAll(i, hops int) bool {
	for _, from := range s.nodes[i].from {
		left := hops
		if from != i-1 {
			left--
		}
		if !s.divert(from, left) {
			return false
		}
	}
	return true
}

func (s *solver) openDoor(i int, size uint64, hops int) bool {
	r := Range{s.insts[i].addr, s.insts[i].addr + size}
	return !crossesPage(r) && s.claim(r) && s.setDoor(i, door{size: size}) && s.buryRange(r, hops)
}

// crossesPage reports a write that the kernel makes in two steps, between which xtop may be killed.
func crossesPage(r Range) bool {
	const pageSize = 4096
	return r.Start/pageSize != (r.End-1)/pageSize
}

// buryRange makes sure that nothing runs the bytes of r, but for a door that starts among them.
func (s *solver) buryRange(r Range, hops int) bool {
	if r.End > s.End {
		return false
	}
	for i, _ := s.index(r.Start); i < len(s.insts) && s.insts[i].addr < r.End; i++ {
		if _, isDoor := s.doors[i]; isDoor || s.nodes[i].idle {
			continue
		}
		if s.nodes[i].open || s.fates[i] == visited || s.fates[i] == untouched && !s.movable(i) || s.parks(i) {
			return false
		}
		if s.fates[i] == untouched {
			if s.setFate(i, copied); !s.divertAll(i, hops) {
				return false
			}
		}
	}
	return true
}

// openPun writes four bytes of a jump over the "add $n, %rsp" of Go's epilogue. The "pop %rbp" after it stays whole,
// for a goroutine that is parked there, and is also the top byte of the jump's distance, which comes to 1.5 GB.
func (s *solver) openPun(i int) bool {
	const size = x86.JumpLen - 1
	in := &s.insts[i]
	if s.golang == nil || in.Len != size || i+1 == s.size || string(s.bytes(i+1)) != x86.PopFrame || crossesPage(Range{in.addr, in.end()}) {
		return false
	}
	return s.claim(Range{in.addr, in.addr + x86.JumpLen}) && s.setDoor(i, door{size: size})
}

// findIsland gives the short door at i a place to lead to.
func (s *solver) findIsland(i, hops int) bool {
	from := s.insts[i].addr + x86.ShortJumpLen
	reach := Range{max(from, x86.ShortBack) - x86.ShortBack, from + x86.ShortForward + x86.JumpLen}
	settle := func(addr uint64) bool {
		return reach.Holds(addr) && reach.Holds(addr+x86.JumpLen-1) &&
			s.claim(Range{addr, addr + x86.JumpLen}) && s.setDoor(i, door{x86.ShortJumpLen, addr})
	}
	// Padding is used from its end, since a door at the return before it needs its start.
	if withinEnd(s.padding(reach), reach, settle) || withinEnd(s.spare(), reach, settle) {
		return true
	}
	if !s.carve {
		return false
	}
	defer func(e effort) { s.effort = e }(s.effort)
	s.effort = effort{}
	for j, _ := s.index(reach.Start); j < s.size && s.insts[j].addr < reach.End; j++ {
		room := Range{s.insts[j].addr + x86.JumpLen, s.insts[j].addr + 2*x86.JumpLen}
		if !s.nodes[j].orphan && !s.nodes[j].idle && s.try(func() bool {
			return settle(room.Start) && s.divert(j, 0) && s.buryRange(room, min(hops, 1)) && !s.shelters(i, room)
		}) {
			return true
		}
	}
	return false
}

// shelters reports whether the code in r is out of use only thanks to the door at i.
func (s *solver) shelters(i int, r Range) bool {
	doors, _ := s.guards(r)
	return slices.Contains(doors, i)
}

func withinEnd(rooms []Range, reach Range, settle func(uint64) bool) bool {
	for _, room := range rooms {
		for end := min(room.End, reach.End); end >= max(room.Start, reach.Start)+x86.JumpLen; end-- {
			if settle(end - x86.JumpLen) {
				return true
			}
		}
	}
	return false
}

// padding returns the stretches of filler that overlap r.
func (g *graph) padding(r Range) (runs []Range) {
	for i, _ := g.index(r.Start); i < len(g.insts) && g.insts[i].addr < r.End; i++ {
		switch in, last := &g.insts[i], len(runs)-1; {
		case !g.nodes[i].idle:
		case last >= 0 && runs[last].End == in.addr:
			runs[last].End = in.end()
		default:
			runs = append(runs, Range{in.addr, in.end()})
		}
	}
	return runs
}
