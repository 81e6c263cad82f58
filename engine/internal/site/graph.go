package site

import (
	"bytes"
	"fmt"
	"slices"

	"xtop/engine/internal/site/x86"
	"xtop/internal/gotab"
)

// A graph says how each instruction of a listing can be reached.
type graph struct {
	*listing
	nodes []node
}

type node struct {
	// from holds the instructions that fall through or branch here.
	from []int
	// open marks an instruction that is also reached in a way that cannot be diverted: by a call, a return, an
	// exception, a jump table or another function. It can start a jump, but never lie under one.
	open bool
	// stays marks an instruction that must run where it is.
	stays bool
	// cancels marks an instruction of musl's cancellation point.
	cancels bool
	// idle marks filler that never runs.
	idle bool
	// orphan marks an instruction that nothing is known to reach, or one that only such code reaches. It may be data.
	orphan bool
}

func (f *File) graph(l *listing) (*graph, error) {
	g := &graph{l, make([]node, len(l.insts))}
	g.nodes[0].open = true
	certain, possible := f.incoming(l)
	for _, addrs := range [][]uint64{possible, l.entrances} {
		for _, addr := range addrs {
			if i, ok := l.index(addr); ok {
				g.nodes[i].open = true
			}
		}
	}
	for _, addr := range certain {
		if err := g.enter(addr, -1); err != nil {
			return nil, err
		}
	}
	for i := range l.insts {
		in := &l.insts[i]
		g.nodes[i].stays = g.nodes[i].stays || in.Pinned || g.faultIsPanic(in)
		if l.joint && in.IsSyscall() && i > 0 && returnsFromSignal(l.code[l.insts[i-1].addr-l.Start:in.end()-l.Start]) {
			g.nodes[i-1].stays = true
		}
		if !in.Direct() || !l.Holds(in.target()) {
			continue
		}
		from := i
		if in.Calls() {
			from = -1
		}
		if err := g.enter(in.target(), from); err != nil {
			return nil, err
		}
	}
	g.pinCancellationPoint()
	orphans := g.linkNeighbours()
	if l.opaque || orphans && len(l.switches) > 0 && l.golang == nil && !l.joint {
		for i := range l.size {
			g.nodes[i].open, g.nodes[i].idle = true, false
		}
	}
	return g, nil
}

// enter records a branch to addr from an instruction, or from outside if that is -1.
func (g *graph) enter(addr uint64, from int) error {
	const lockPrefix = 0xf0
	i, ok := g.index(addr)
	switch n := &g.nodes[i]; {
	case !ok && addr == g.insts[i].addr+1 && g.bytes(i)[0] == lockPrefix: // glibc skips it while there is one thread
		n.stays, n.open = true, true
	case !ok:
		return fmt.Errorf("a branch leads into the middle of the instruction at %#x", g.insts[i].addr)
	case from < 0:
		n.open = true
	default:
		n.from = append(n.from, from)
	}
	return nil
}

// linkNeighbours adds the edges from each instruction to the next, and reports whether any is left unexplained.
func (g *graph) linkNeighbours() (orphans bool) {
	for i := range g.insts {
		in, n := &g.insts[i], &g.nodes[i]
		branchedTo := n.open || len(n.from) > 0
		if i > 0 && !g.nodes[i-1].idle {
			switch before := &g.insts[i-1]; {
			case before.Calls(), before.IsBreakpoint():
				n.open = true
			case before.Continues():
				n.from = append(n.from, i-1)
			}
			n.orphan = g.nodes[i-1].orphan && !branchedTo
		}
		if g.joint && !slices.Contains(n.from, i-1) && (!in.IsFiller() || in.addr%alignment == 0) {
			n.open = true // a function may begin here
		}
		if n.open || len(n.from) > 0 {
			continue
		}
		if n.idle = in.IsFiller(); !n.idle && in.Flow != x86.Trap {
			n.open, n.orphan, orphans = true, true, true
		}
	}
	return orphans
}

// pinCancellationPoint keeps musl's __syscall_cp_asm in place, from its test of the flag to its system call. Its
// signal handler cancels a thread only between those addresses.
func (g *graph) pinCancellationPoint() {
	const testsFlag, movesNumber = "\x8b\x07\x85\xc0", "\x49\x89\xfb\x48\x89\xf0"
	for i := 0; i+3 < g.size; i++ {
		from := func(i int) []byte { return g.code[g.insts[i].addr-g.Start:] }
		if !bytes.HasPrefix(from(i), []byte(testsFlag)) || !bytes.HasPrefix(from(i+3), []byte(movesNumber)) {
			continue
		}
		for ; i < g.size && g.insts[i].Flow != x86.Return; i++ {
			g.nodes[i].stays, g.nodes[i].cancels = true, true
		}
	}
}

// faultIsPanic reports an instruction whose fault Go turns into a panic, which it can do only in its own code.
func (g *graph) faultIsPanic(in *instruction) bool {
	if g.golang == nil {
		return false
	}
	if g.golang.Flags&gotab.Assembly != 0 {
		return in.MayFault(x86.None)
	}
	return in.MayFault(x86.R14)
}

// parks reports whether a goroutine may be waiting to resume at instruction i, where no tracer can see it.
func (g *graph) parks(i int) bool { return g.golang != nil && g.golang.Preemptible(g.insts[i].addr) }
