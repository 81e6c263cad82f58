package unwind

import (
	"math"

	"xtop/internal/a64"
	"xtop/internal/unwind/internal/cfi"
	"xtop/internal/unwind/internal/hotspot"
)

// Some code has no unwind tables: musl, the vDSO, PLTs, assembly. Its rule is inferred by following the instructions
// and noting what they do to the stack pointer and the saved registers, either on to the function's return or from
// its start.

const (
	maxFollowed = 2048     // instructions, over all the paths tried for one rule
	maxFunction = 16 << 10 // bytes from a function's start to the address
)

// A path is the effect of the instructions followed so far.
type path struct {
	pc     uint64
	base   uint8 // the stack pointer is now this register's first value, plus offset
	offset int64
	lost   bool     // the stack pointer can no longer be told
	link   slot     // where the frame pointer was set to
	sizes  [2]int64 // the constants last put in x12 and x13, through which GCC makes a large frame
	called bool     // the link register has been overwritten, and not loaded since
	// stored and loaded are where each register was first stored, and last loaded from.
	stored, loaded [regSP]slot
}

func (f *follower) fetch(pc uint64) a64.Inst {
	if start := pc &^ uint64(len(f.code)-1); start != f.addr || f.size == 0 {
		f.addr, f.size = start, f.read(f.code[:], start)
	}
	if pc-f.addr >= uint64(f.size) { // a segment may start anywhere
		var code [a64.Size]byte
		return a64.At(code[:f.read(code[:], pc)])
	}
	return a64.At(f.code[pc-f.addr : f.size])
}

// execute applies an instruction, and reports whether the path is still within one call of one function.
func (p *path) execute(in a64.Inst) bool {
	to, from, amount, adds := in.AddsImmediate()
	access, accesses := in.Access()
	const addToSP, subtractFromSP = 0x8b2c63ff, 0xcb2c63ff // x12, and with bit 16 x13
	switch reg, value, constant := in.Constant(); {
	case in.Calls():
		p.called = true
	case constant && reg&^1 == 12:
		p.sizes[reg&1] = int64(value)
	case in&^(1<<16) == addToSP && p.sizes[in>>16&1] != 0:
		p.offset += p.sizes[in>>16&1]
	case in&^(1<<16) == subtractFromSP && p.sizes[in>>16&1] != 0:
		p.offset -= p.sizes[in>>16&1]
	case accesses && access.Base == a64.SP:
		return p.access(access)
	case adds && to == a64.FP && from == a64.SP:
		p.link = slot{p.offset + amount, !p.lost}
	case adds && to == a64.SP && from == a64.SP:
		p.offset += amount
	case adds && to == a64.SP && from == a64.FP && p.link.used:
		p.offset, p.lost = p.link.offset+amount, false
	case adds && to == a64.SP && from == a64.FP:
		p.base, p.offset, p.lost, p.loaded = regFP, amount, false, [regSP]slot{}
	case in.SetsStackPointer():
		p.lost = true
	}
	return true
}

func (p *path) access(a a64.Access) bool {
	for i, reg := range a.Regs {
		at := slot{p.offset + a.Offset + int64(i)*wordSize, true}
		switch {
		case reg < regFirstSaved || reg >= a64.SP:
		case !a.Load && reg == a64.LR && p.called:
			return false // the prologue of the next function, after a call that never returns
		case !a.Load && !p.stored[reg].used:
			p.stored[reg] = at
		case a.Load && p.stored[reg] != at && !p.lost: // what this path stored itself is still in its register
			p.loaded[reg] = at
		}
		p.called = p.called && !(a.Load && reg == a64.LR && !p.lost)
	}
	p.offset += a.Advance
	return true
}

// leaves reports whether an instruction leaves the function: a return, or a jump through one of the linker's registers.
func leaves(in a64.Inst) bool {
	return in.Flow() == a64.Return || in.Flow() == a64.JumpIndirect && (in.Through() == 16 || in.Through() == 17)
}

// inferredRule is the rule of a frame whose CFA is base plus offset. The slots are at offsets from the CFA less shift.
func inferredRule(base uint8, offset int64, slots *[regSP]slot, shift int64) (rule, bool) {
	r := frameOf(base, int32(offset))
	r.flags = inferred
	if s := slots[regLink]; offset < 0 || offset > math.MaxInt32 || s.used && (s.offset >= shift || !r.saveReturn(s.offset-shift)) {
		return rule{}, false
	}
	for reg, s := range slots[:regLink] {
		if s.used && s.offset < shift {
			r.save(uint8(reg), s.offset-shift)
		}
	}
	return r, true
}

func (f *follower) fromEpilogue(addr uint64, returned bool) (rule, bool) {
	seen := map[uint64]bool{}
	for pending := []path{{pc: addr, base: regSP, called: returned}}; len(pending) > 0; {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for going := true; going && !seen[p.pc] && f.budget > 0; p.pc += a64.Size {
			seen[p.pc] = true
			f.budget--
			in := f.fetch(p.pc)
			if leaves(in) && !p.lost && !p.called {
				if r, ok := inferredRule(p.base, p.offset, &p.loaded, p.offset); ok {
					return r, true
				}
			}
			// What follows another indirect jump is a case of its switch, and as deep.
			going = p.execute(in) && (in.Continues() || in.Flow() == a64.JumpIndirect && !leaves(in))
			if in.Calls() && going { // it may never return, so every other way comes first
				later := p
				later.pc += a64.Size
				pending, going = append([]path{later}, pending...), false
			} else if to, direct := in.Target(p.pc); direct && !in.Calls() {
				taken := p
				taken.pc = to
				pending = append(pending, taken)
			}
		}
	}
	return rule{}, false
}

// fromPrologue takes the last store of the link register before addr for that of its function.
func (f *follower) fromPrologue(addr uint64) (rule, bool) {
	const longestPrologue = 16 * a64.Size
	storesLink := func(in a64.Inst) bool {
		a, ok := in.Access()
		return ok && !a.Load && a.Base == a64.SP && (a.Regs[0] == a64.LR || a.Regs[1] == a64.LR)
	}
	store := addr - a64.Size
	for ; !storesLink(f.fetch(store)); store -= a64.Size {
		if addr-store > maxFunction || f.fetch(store) == 0 {
			return rule{}, false
		}
	}
	p := path{pc: store, base: regSP}
	for store-p.pc < longestPrologue && f.fetch(p.pc-a64.Size).Flow() == a64.Next {
		p.pc -= a64.Size
	}
	for ; p.pc < addr && f.fetch(p.pc).Flow() == a64.Next; p.pc += a64.Size {
		p.execute(f.fetch(p.pc))
	}
	if p.link.used && p.link == p.stored[regFP] {
		return inferredRule(regFP, -p.link.offset, &p.stored, 0)
	}
	if p.lost {
		return rule{}, false
	}
	return inferredRule(regSP, -p.offset, &p.stored, 0)
}

func inferRule(read cfi.Reader, addr uint64, returned bool) rule {
	f := &follower{read: read, budget: maxFollowed}
	r, ok := f.fromEpilogue(addr, returned)
	if !ok { // the function never returns
		r, _ = f.fromPrologue(addr)
	}
	return r
}

// edgeRule is the rule of an instruction at the very start or end of a function, where the frame pointer is the caller's.
func edgeRule(read cfi.Reader, addr uint64) (rule, bool) {
	f := &follower{read: read}
	p := path{pc: addr, base: regSP}
	for ; p.pc < addr+maxEdge*a64.Size && f.fetch(p.pc).Flow() == a64.Next; p.pc += a64.Size {
		if p.execute(f.fetch(p.pc)); p.stored[regLink].used && p.offset < 0 {
			return inferredRule(regSP, 0, &p.loaded, 0)
		}
	}
	return epilogueRule(read, addr)
}

// epilogueRule is edgeRule for the end alone.
func epilogueRule(read cfi.Reader, addr uint64) (rule, bool) {
	return (&follower{read: read, budget: maxEdge}).fromEpilogue(addr, false)
}

// prologueRule takes from the whole frame what is still to be built of it. The link register is intact until then.
func prologueRule(read cfi.Reader, addr uint64, blob hotspot.Blob) rule {
	f := &follower{read: read}
	p := path{pc: addr, base: regSP}
	for ; p.pc < min(blob.Built, addr+maxPrologue*a64.Size); p.pc += a64.Size {
		p.execute(f.fetch(p.pc))
	}
	r, _ := inferredRule(regSP, max(int64(blob.FrameSize)+p.offset, 0), &[regSP]slot{}, 0)
	return r
}
