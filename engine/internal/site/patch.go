package site

import (
	"cmp"
	"fmt"
	"slices"

	"xtop/engine/internal/site/x86"
)

// A Patch reaches the points of one function.
type Patch struct {
	Points []Point
	// PushesReturn marks a patch that turns a call into a push and a jump, which a hardware shadow stack forbids.
	PushesReturn bool

	*listing
	arm64   bool
	steps   []step // in order of address
	changes []change
	doomed  []int
	late    int      // as in solver
	old     [][]byte // by change
}

// A step is an instruction that the trampoline has a place for.
type step struct {
	inst int
	fate fate
}

func (s *solver) patch(points []Point, read func(addr, size uint64) []byte) *Patch {
	p := &Patch{Points: slices.SortedFunc(slices.Values(points), comparePoints), listing: s.listing, late: s.late}
	p.changes, p.doomed, _ = s.order()
	for _, c := range p.changes {
		p.old = append(p.old, read(c.Start, c.End-c.Start))
	}
	for i, f := range s.fates {
		if f != untouched {
			p.steps = append(p.steps, step{i, f})
			p.PushesReturn = p.PushesReturn || f == copied && s.insts[i].Calls()
		}
	}
	return p
}

// Equal reports whether two patches of one file make the same change.
func (p *Patch) Equal(q *Patch) bool {
	return slices.Equal(p.Points, q.Points) && slices.Equal(p.steps, q.steps) && slices.Equal(p.changes, q.changes) && p.late == q.late
}

// Displaces reports whether the instruction at addr no longer runs where it is.
func (p *Patch) Displaces(addr uint64) bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return s.fate == copied && p.insts[s.inst].addr == addr })
}

// Window returns the addresses within which the whole trampoline must lie, in a process that adds bias to the file's.
func (p *Patch) Window(bias uint64) Range {
	if p.arm64 {
		return p.windowARM64(bias)
	}
	const reach, punReach = 1<<31 - 1<<12, 1 << 24
	w := Range{0, 1 << 63}
	narrow := func(start, end uint64) { w = Range{max(w.Start, start), min(w.End, end)} }
	near := func(addr uint64) { narrow(max(bias+addr, reach)-reach, bias+addr+reach) }
	near(p.Start)
	near(p.End)
	for _, s := range p.steps {
		if in := &p.insts[s.inst]; in.Direct() {
			near(in.target())
		} else if in.Base == x86.IP {
			near(in.slot())
		}
	}
	for _, c := range p.changes {
		if c.End-c.Start == x86.JumpLen-1 {
			start := bias + c.End + 1 + uint64(p.code[c.End-p.Start])*punReach
			narrow(start, start+punReach)
		}
	}
	return Range{w.Start, max(w.Start, w.End)}
}

// The labels of a step. Each way of arriving skips the hooks that are not about it.
type labels struct {
	door    uint64 // before SyscallExit
	forward uint64 // before Entry
	loop    uint64 // before the other hooks
}

type builder struct {
	*Patch
	x86.Writer
	bias   uint64
	hook   Hook
	out    *Code
	labels []labels // by step
	links  []link
}

// A link is a jump in the trampoline, copied from an instruction, to an address of the file.
type link struct {
	x86.Link
	from, to uint64
}

// Build returns the patch for a trampoline at addr.
func (p *Patch) Build(bias, addr uint64, hook Hook) (*Code, error) {
	if p.arm64 {
		return p.buildARM64(bias, addr, hook)
	}
	b := &builder{Patch: p, Writer: x86.Writer{Addr: addr}, bias: bias, hook: hook, out: &Code{}}
	for n := range p.steps {
		b.step(n)
	}
	for _, l := range b.links {
		b.Aim(l.Link, b.resolve(l))
	}
	for n, c := range p.changes {
		b.write(c, p.old[n])
	}
	for _, i := range p.doomed {
		b.out.doomed = append(b.out.doomed, bias+p.insts[i].addr)
	}
	return b.finish()
}

func (b *builder) finish() (*Code, error) {
	if w := b.Window(b.bias); b.TooFar || b.Addr < w.Start || b.Here() > w.End {
		return nil, fmt.Errorf("a trampoline at %#x is out of reach of the code at %#x", b.Addr, b.bias+b.Start)
	}
	b.out.Text = b.Code
	return b.out, nil
}

func (b *builder) hooks(in *instruction, kinds ...Kind) {
	for _, kind := range kinds {
		if n, ok := slices.BinarySearchFunc(b.Points, Point{Kind: kind, Addr: in.addr}, comparePoints); ok {
			b.Code = append(b.Code, b.hook(b.Points[n], b.Here())...)
		}
	}
}

// arriveAt notes that the code which follows runs with a thread's state at addr.
func (b *builder) arriveAt(addr uint64) {
	b.out.Moves = append(b.out.Moves, Move{b.bias + addr, b.Here()})
}

// arrive writes the labels and hooks of a step, and returns its instruction.
func (b *builder) arrive(n int) *instruction {
	s := b.steps[n]
	in := &b.insts[s.inst]
	b.arriveAt(in.addr)
	at := labels{door: b.Here()}
	b.hooks(in, SyscallExit)
	at.forward = b.Here()
	switch b.late {
	case 0:
		b.hooks(in, Entry)
	case s.inst:
		b.lateEntry()
	}
	at.loop = b.Here()
	b.labels = append(b.labels, at)
	if b.hooks(in, Instruction, SyscallEnter, Return); in.Flow != x86.Branch {
		b.hooks(in, TailCall)
	}
	return in
}

func (b *builder) step(n int) {
	s := b.steps[n]
	in, code := b.arrive(n), b.bytes(s.inst)
	switch {
	case s.fate == visited:
		b.Aim(b.Jump(), b.resume(in.addr))
		return
	case in.Calls():
		b.Call(&in.Inst, code, b.resume(in.end()))
		return
	case in.Flow == x86.Jump:
		b.links = append(b.links, link{b.Jump(), in.addr, in.target()})
	case in.Flow == x86.Branch:
		b.branch(in, code)
	default:
		b.Move(&in.Inst, code, b.bias+in.end())
	}
	if in.Continues() && (n+1 == len(b.steps) || b.steps[n+1].inst != s.inst+1) {
		b.arriveAt(in.end())
		b.Aim(b.Jump(), b.resume(in.end()))
	}
}

// lateEntry runs the hook of the function's entry in the state that the thread had there.
func (b *builder) lateEntry() {
	b.Code = append(b.Code, x86.PopFrame...)
	for i := range b.late {
		if b.arriveAt(b.insts[i].addr); i == 0 {
			b.hooks(&b.insts[0], Entry)
		}
		b.Code = append(b.Code, b.bytes(i)...)
	}
	b.arriveAt(b.insts[b.late].addr)
}

// branch copies a conditional branch. If it is a tail call, its hook runs only when it is taken.
func (b *builder) branch(in *instruction, code []byte) {
	taken := b.Branch(&in.Inst, code)
	if _, ok := slices.BinarySearchFunc(b.Points, Point{Kind: TailCall, Addr: in.addr}, comparePoints); ok {
		notTaken := b.Jump()
		b.Aim(taken, b.Here())
		b.hooks(in, TailCall)
		taken = b.Jump()
		b.Aim(notTaken, b.Here())
	}
	b.links = append(b.links, link{taken, in.addr, in.target()})
}

func (b *builder) resume(addr uint64) uint64 {
	b.out.Resumes = append(b.out.Resumes, b.bias+addr)
	return b.bias + addr
}

func (b *builder) labelsOf(i int) (labels, bool) {
	n, ok := slices.BinarySearchFunc(b.steps, i, func(s step, i int) int { return cmp.Compare(s.inst, i) })
	if !ok {
		return labels{}, false
	}
	return b.labels[n], true
}

func (b *builder) resolve(l link) uint64 {
	i, starts := b.index(l.to)
	at, ok := b.labelsOf(i)
	switch {
	case !starts || !ok:
		return b.resume(l.to)
	case l.to <= l.from:
		return at.loop
	}
	return at.forward
}

func (b *builder) write(c change, old []byte) {
	w := x86.Writer{Addr: b.bias + c.Start}
	if c.End-c.Start == x86.ShortJumpLen {
		w.ShortJump(b.bias + c.island)
	} else {
		at, _ := b.labelsOf(c.door)
		w.Aim(w.Jump(), at.door)
	}
	b.TooFar = b.TooFar || w.TooFar
	b.out.Writes = append(b.out.Writes, Write{Addr: w.Addr, Old: old, New: w.Code[:c.End-c.Start], Padding: c.isIsland})
}
