package site

import (
	"maps"
	"slices"

	"xtop/engine/internal/site/x86"
)

// A change is one write of a patch: the door at an instruction, or its island.
type change struct {
	Range
	door     int
	island   uint64 // where a short door leads
	isIsland bool
}

// guards walks back from the instructions that lie in r. It returns the doors that keep threads away from them, and
// the instructions between those doors and r.
func (s *solver) guards(r Range) (doors, doomed []int) {
	var walk func(i int)
	walk = func(i int) {
		if _, isDoor := s.doors[i]; isDoor {
			doors = append(doors, i)
		} else if !s.nodes[i].idle && !slices.Contains(doomed, i) {
			doomed = append(doomed, i)
			for _, from := range s.nodes[i].from {
				walk(from)
			}
		}
	}
	for i, _ := s.index(r.Start); i < len(s.insts) && s.insts[i].addr < r.End; i++ {
		walk(i)
	}
	return doors, doomed
}

// order returns the writes so that the code is correct after each, which matters if xtop dies between two: code is
// buried only after the doors that guard it are open. It fails if doors guard each other.
func (s *solver) order() (changes []change, doomed []int, ok bool) {
	done := map[int]bool{} // false while under way
	var open func(i int) bool
	write := func(c change) bool {
		doors, between := s.guards(c.Range)
		for _, guard := range doors {
			if (guard != c.door || c.isIsland) && !open(guard) {
				return false
			}
		}
		changes, doomed = append(changes, c), append(doomed, between...)
		return true
	}
	open = func(i int) bool {
		if finished, seen := done[i]; seen {
			return finished
		}
		done[i] = false
		d, addr := s.doors[i], s.insts[i].addr
		done[i] = (d.size != x86.ShortJumpLen || write(change{Range: Range{d.island, d.island + x86.JumpLen}, door: i, isIsland: true})) &&
			write(change{Range: Range{addr, addr + d.size}, door: i, island: d.island})
		return done[i]
	}
	for _, i := range slices.Sorted(maps.Keys(s.doors)) {
		if !open(i) {
			return nil, nil, false
		}
	}
	return changes, doomed, true
}

// sound checks what the search does not check as it goes.
func (s *solver) sound() bool {
	_, doomed, ok := s.order()
	return ok && (s.golang == nil || !slices.ContainsFunc(doomed, s.parks) && !s.copiesLoop())
}

// copiesLoop reports whether a loop would run wholly in the trampoline, where Go could never preempt it.
func (s *solver) copiesLoop() bool {
	finished := map[int]bool{}
	var loops func(i int) bool
	loops = func(i int) bool {
		if done, seen := finished[i]; seen || s.fates[i] != copied {
			return seen && !done
		}
		finished[i] = false
		found := slices.ContainsFunc(s.nodes[i].from, loops)
		finished[i] = true
		return found
	}
	for i := range s.fates {
		if s.fates[i] == copied && loops(i) {
			return true
		}
	}
	return false
}
