package site

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"xtop/engine/internal/site/x86"
)

// maxAttempts bounds how often a function is planned anew, with the points that were left out taken first.
const maxAttempts = 4

// Plan returns the patches that reach points, which must be all that are wanted in the file. Functions are planned
// in the order in which points first name them, so adding points at the end changes no other function's patch.
func (f *File) Plan(points []Point) (plan Plan) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var listings []*listing
	wanted := map[uint64][]Point{}
	for _, p := range points {
		l, _, err := f.locate(p.Addr)
		if err != nil {
			plan.Refused = append(plan.Refused, &Refusal{p, err.Error()})
			continue
		}
		if wanted[l.Start] == nil {
			listings = append(listings, l)
		}
		if !slices.Contains(wanted[l.Start], p) {
			wanted[l.Start] = append(wanted[l.Start], p)
		}
	}
	taken := claims{}
	for _, l := range listings {
		if f.isARM64() {
			f.planARM64(&plan, l, wanted[l.Start])
		} else {
			f.planFunction(&plan, l, wanted[l.Start], taken)
		}
	}
	return plan
}

func comparePoints(a, b Point) int {
	return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Kind, b.Kind))
}

func (f *File) planFunction(plan *Plan, l *listing, points []Point, taken claims) {
	g, err := f.graph(l)
	if err != nil {
		for _, p := range points {
			plan.Refused = append(plan.Refused, &Refusal{p, err.Error()})
		}
		return
	}
	s := &solver{
		graph: g, claims: taken, fates: make([]fate, len(l.insts)), doors: map[int]door{},
		spare: sync.OnceValue(func() []Range { return f.sparePadding(l) }),
	}
	slices.SortFunc(points, comparePoints)
	reached, missed := s.solve(points)
	best, fewest := points, len(missed)
	for attempt := 1; attempt < maxAttempts && len(missed) > 0 && len(reached) > 0; attempt++ {
		points = slices.Concat(missed, reached)
		if reached, missed = s.solve(points); len(missed) < fewest {
			best, fewest = points, len(missed)
		}
	}
	if len(missed) > 0 {
		reached, missed = s.solve(best)
	}
	for _, p := range missed {
		plan.Refused = append(plan.Refused, &Refusal{p, g.obstacle(p)})
	}
	if len(reached) > 0 {
		plan.Patches = append(plan.Patches, s.patch(reached, f.read))
	}
}

// solve starts afresh, and reaches as many of the points as it can, in order.
func (s *solver) solve(points []Point) (reached, missed []Point) {
	s.rollBack(0)
	for _, p := range points {
		if i, _ := s.index(p.Addr); s.reach(p.Kind, i) {
			reached = append(reached, p)
		} else {
			missed = append(missed, p)
		}
	}
	return reached, missed
}

// sparePadding returns the filler in other functions that a short jump from l can reach.
func (f *File) sparePadding(l *listing) (spare []Range) {
	const reach = x86.ShortBack + x86.JumpLen
	for _, side := range []Range{{max(l.Start, reach) - reach, l.Start}, {l.End, l.End + reach}} {
		for addr := side.Start; addr < side.End; addr++ {
			other, err := f.listing(addr)
			if err == nil && (other.End <= l.Start || other.Start >= l.End) {
				if g, err := f.graph(other); err == nil {
					spare = append(spare, g.padding(side)...)
				}
			}
			if other != nil {
				addr = max(addr, other.End-1)
			}
		}
	}
	return spare
}

// obstacle says in a user's words why there is no way to a point.
func (g *graph) obstacle(p Point) string {
	i, _ := g.index(p.Addr)
	in, n := &g.insts[i], &g.nodes[i]
	switch {
	case n.cancels || i > 0 && g.nodes[i-1].cancels:
		return "it is musl's cancellation point, and pthread_cancel would miss a thread in a copy of it"
	case n.stays && g.golang != nil && !in.Pinned:
		return "the instruction may raise a panic, which Go allows only in its own code"
	case n.stays:
		return "the instruction cannot be moved, and there is no room for a jump before it"
	case p.Kind == Entry && slices.ContainsFunc(n.from, func(from int) bool { return from >= i }):
		return "a loop returns to the function's first instruction, and cannot be told from a call"
	case p.Kind == SyscallExit && n.open:
		return "other code also continues right after the system call"
	case g.golang != nil:
		return "no instruction on the way there is long enough for a jump, and a goroutine may be parked at any of them"
	}
	for j := i + 1; j < len(g.insts) && g.insts[j].addr < in.addr+x86.JumpLen; j++ {
		if !g.nodes[j].idle && (g.nodes[j].open || g.nodes[j].stays || !slices.Equal(g.nodes[j].from, []int{j - 1})) {
			return fmt.Sprintf("a jump takes %d bytes, and other code continues %d after it, with no padding in reach", x86.JumpLen, g.insts[j].addr-in.addr)
		}
	}
	return fmt.Sprintf("a jump takes %d bytes, and the function has only %d left, with no padding in reach", x86.JumpLen, min(g.End-in.addr, x86.JumpLen-1))
}
