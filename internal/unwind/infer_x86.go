//go:build !arm64

package unwind

import (
	"bytes"
	"math"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/unwind/internal/cfi"
	"xtop/internal/unwind/internal/hotspot"
)

// Some code has neither unwind tables nor frame pointers: musl, the PLTs that lld makes, start-up files, assembly.
// Its rule is inferred by following the instructions and counting what they do to the stack pointer, either on to
// the function's return or from its start.

const (
	maxFollowed    = 2048     // instructions, over all the paths tried for one rule
	maxPrologueGap = 1024     // bytes from a function's start to the address
	maxFunction    = 16 << 10 // the same, where the start must look like one
	maxStarts      = 16
	functionAlign  = 16
	callAlign      = 16 // of the stack pointer at a call
)

var calleeSaved = map[x86asm.Reg]uint8{
	x86asm.RBX: regBX, x86asm.RBP: regFP, x86asm.R12: 12, x86asm.R13: 13, x86asm.R14: 14, x86asm.R15: 15,
}

// A path is the effect of the instructions followed so far.
type path struct {
	pc     uint64
	base   uint8 // the stack pointer is now this register's first value, plus offset
	offset int64
	lost   bool // the stack pointer can no longer be told
	linked bool // the frame pointer was set, to offset link
	link   int64
	called bool // the last instruction was a call
	// doubt is the offset at a call that ends where a function could, and so may never return.
	doubt slot

	pushed, popped [regPC]slot // where each register was first pushed, and last popped from
}

func (f *follower) fetch(pc uint64) (x86asm.Inst, bool) {
	const longest = 15
	if pc-f.addr >= uint64(f.size) || pc-f.addr+longest > uint64(len(f.code)) {
		f.addr, f.size = pc, f.read(f.code[:], pc)
	}
	f.budget--
	return decode(f.code[pc-f.addr : f.size])
}

// follow explores the paths from start until accept takes one, which it sees before each instruction.
func (f *follower) follow(start path, accept func(*path, x86asm.Inst) bool) {
	seen := map[uint64]bool{}
	for pending := []path{start}; len(pending) > 0; {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for going := true; going && !seen[p.pc] && f.budget > 0; {
			seen[p.pc] = true
			inst, ok := f.fetch(p.pc)
			if p.called && !p.doubt.used && p.base == regSP && (inst.Op == x86asm.NOP || p.pc%functionAlign == 0) {
				p.doubt = slot{p.offset, true}
			}
			if accept(&p, inst) {
				return
			}
			p.pc += uint64(inst.Len)
			going = ok && p.execute(inst)
			if to, jumps := inst.Args[0].(x86asm.Rel); jumps && inst.Op != x86asm.CALL {
				taken := p
				taken.pc += uint64(to)
				pending = append(pending, taken)
			}
		}
	}
}

// execute applies an instruction, and reports whether the next one runs after it.
func (p *path) execute(inst x86asm.Inst) bool {
	reg, _ := inst.Args[0].(x86asm.Reg)
	p.called = inst.Op == x86asm.CALL
	_, direct := inst.Args[0].(x86asm.Rel)
	switch {
	case inst.Op == x86asm.JMP && !direct && !leaves(inst):
		// What follows is a case of this switch or, after a tail call, another function. Either is as deep.
	case ends(inst.Op):
		return false
	case inst.Op == x86asm.PUSH || inst.Op == x86asm.PUSHFQ:
		p.offset -= wordSize
		if n, ok := calleeSaved[reg]; ok && !p.pushed[n].used && !p.lost {
			p.pushed[n] = slot{p.offset, true}
		}
	case inst.Op == x86asm.POP || inst.Op == x86asm.POPFQ:
		p.pop(reg)
	case inst.Op == x86asm.LEAVE:
		p.fromFramePointer(0)
		p.pop(x86asm.RBP)
	case inst.Op == x86asm.MOV && reg == x86asm.RBP && inst.Args[1] == x86asm.RSP:
		p.linked, p.link = !p.lost && p.pushed[regFP] == slot{p.offset, true}, p.offset
	case reg == x86asm.RBP && inst.Op != x86asm.CMP && inst.Op != x86asm.TEST:
		p.linked = false
	case reg == x86asm.RSP && inst.Op != x86asm.CMP:
		p.setStackPointer(inst)
	}
	return true
}

func ends(op x86asm.Op) bool {
	return op == x86asm.RET || op == x86asm.JMP || op == x86asm.HLT || op == x86asm.UD2 || op == x86asm.INT
}

func (p *path) pop(reg x86asm.Reg) {
	p.linked = p.linked && reg != x86asm.RBP
	// What this path pushed itself is not on the stack yet, and still in its register.
	if n, ok := calleeSaved[reg]; ok && !p.pushed[n].used {
		p.popped[n] = slot{p.offset, true}
	}
	p.offset += wordSize
}

func (p *path) fromFramePointer(offset int64) {
	p.lost = false
	if p.linked {
		p.offset = p.link + offset
	} else {
		p.base, p.offset, p.popped, p.doubt = regFP, offset, [regPC]slot{}, slot{}
	}
}

func (p *path) setStackPointer(inst x86asm.Inst) {
	amount, constant := inst.Args[1].(x86asm.Imm)
	address, _ := inst.Args[1].(x86asm.Mem)
	switch {
	case inst.Op == x86asm.ADD && constant:
		p.offset += int64(amount)
	case inst.Op == x86asm.SUB && constant:
		p.offset -= int64(amount)
	case inst.Op == x86asm.MOV && inst.Args[1] == x86asm.RBP:
		p.fromFramePointer(0)
	case inst.Op == x86asm.LEA && address.Base == x86asm.RBP && address.Index == 0:
		p.fromFramePointer(int64(int32(address.Disp)))
	default:
		p.lost = true
	}
}

// leaves reports whether an instruction leaves the function: a return, or a jump through the GOT.
func leaves(inst x86asm.Inst) bool {
	through, _ := inst.Args[0].(x86asm.Mem)
	return inst.Op == x86asm.RET && inst.Args[0] == nil || inst.Op == x86asm.JMP && through.Base == x86asm.RIP
}

// inferredRule is the rule of a frame whose CFA is base plus offset. The slots are at offsets from the CFA less shift.
func inferredRule(base uint8, offset int64, slots *[regPC]slot, shift int64) (rule, bool) {
	if offset < wordSize || offset > math.MaxInt32 {
		return rule{}, false
	}
	r := frameOf(base, int32(offset))
	r.flags = inferred
	for reg, s := range slots {
		if s.used {
			r.save(uint8(reg), s.offset-shift)
		}
	}
	return r, true
}

func (f *follower) fromEpilogue(addr uint64, returned bool) (r rule, ok bool) {
	f.follow(path{pc: addr, base: regSP, called: returned}, func(p *path, inst x86asm.Inst) bool {
		// A path that ran on into the next function gives itself away by the alignment of the doubtful call.
		cfa := p.offset + wordSize
		if p.base == regFP && p.popped[regFP] == (slot{0, true}) {
			// The frame pointer is real, whatever comes next: V8's builtins go on to drop their arguments.
			r, ok = inferredRule(regFP, 2*wordSize, &p.popped, 2*wordSize)
			return ok
		}
		if leaves(inst) && !p.lost && (!p.doubt.used || (cfa-p.doubt.offset)%callAlign == 0) {
			r, ok = inferredRule(p.base, cfa, &p.popped, cfa)
		}
		return ok
	})
	return r, ok
}

// fromPrologue follows from start to addr. If wary, it takes padding after a call for the end of the function.
func (f *follower) fromPrologue(start, addr uint64, wary bool) (r rule, ok bool) {
	f.follow(path{pc: start, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		switch {
		case wary && p.called && inst.Op == x86asm.NOP && p.pc != addr:
			p.lost, p.linked = true, false
		case p.pc != addr || p.base != regSP:
		case p.linked:
			r, ok = inferredRule(regFP, wordSize-p.link, &p.pushed, wordSize)
		case !p.lost:
			r, ok = inferredRule(regSP, wordSize-p.offset, &p.pushed, wordSize)
		}
		return ok
	})
	return r, ok
}

// followsEnd reports whether the code before the address ends in a return, a jump or padding.
func (s *surroundings) followsEnd() bool {
	for size := 1; size < reach; size++ {
		inst, ok := decode(s[reach-size : reach])
		if ok && inst.Len == size && (ends(inst.Op) || inst.Op == x86asm.NOP) {
			return true
		}
	}
	return [wordSize]byte(s[reach-wordSize:]) == [wordSize]byte{} // the gap between sections
}

func inferRule(read cfi.Reader, addr uint64, returned bool) rule {
	f := &follower{read: read, budget: maxFollowed}
	if r, ok := f.fromEpilogue(addr, returned); ok {
		// Without padding, nothing else shows that the path ran on past a call that never returns.
		if returned && r.cfaReg == regSP && r.cfaOffset%callAlign != 0 {
			if aligned, ok := f.fromUnalignedStart(addr); ok {
				return aligned
			}
		}
		return r
	}
	// The function never returns. Its start is not recorded, so try the places where one could be. One that leaves
	// the stack misaligned is more likely a label, but compilers do that around calls to leaves.
	f.budget = maxFollowed
	var misaligned rule
	for start := addr &^ (functionAlign - 1); addr-start <= maxPrologueGap && f.budget > 0; start -= functionAlign {
		code := readAround(read, start)
		afterEnd := code.followsEnd()
		if !afterEnd && !code.followsCall() {
			continue
		}
		switch r, ok := f.fromPrologue(start, addr, false); {
		case ok && r.cfaOffset%callAlign == 0:
			return r
		case ok && afterEnd && r.cfaOffset > misaligned.cfaOffset:
			misaligned = r
		}
	}
	if r, ok := f.fromUnalignedStart(addr); ok {
		return r
	}
	return misaligned
}

// frameStarts are the first bytes of functions that make a frame.
var frameStarts = [][]byte{endBranch, {0x55}, {0x53}, {0x50}, {0x41, 0x54}, {0x41, 0x55}, {0x41, 0x56}, {0x41, 0x57}, {0x48, 0x83, 0xec}, {0x48, 0x81, 0xec}}

// fromUnalignedStart is for a long function, or one in code that was built to be small and starts at any byte.
// The middle of a prologue can look like a start too, so one a little earlier is preferred.
func (f *follower) fromUnalignedStart(addr uint64) (best rule, found bool) {
	const longestPrologue = 48
	code := make([]byte, maxFunction+reach)
	for len(code) > 2*reach && f.read(code, addr+reach-uint64(len(code))) < len(code) { // near the start of a segment
		code = code[:len(code)/2]
	}
	for at, first, tries := len(code)-reach, reach, 0; at >= first && tries < maxStarts; at-- {
		if !slices.ContainsFunc(frameStarts, func(start []byte) bool { return bytes.HasPrefix(code[at:], start) }) {
			continue
		}
		if around := surroundings(code[at-reach:]); !around.followsEnd() && !around.followsCall() {
			continue
		}
		tries, f.budget = tries+1, maxFollowed
		if r, ok := f.fromPrologue(addr+reach-uint64(len(code)-at), addr, true); ok && r.cfaOffset%callAlign == 0 {
			if !found {
				first = max(at-longestPrologue, reach)
			}
			best, found = r, true
		}
	}
	return best, found
}

// edgeRule is the rule of an instruction at the very start or end of a function, where the frame pointer is the caller's.
func edgeRule(read cfi.Reader, addr uint64) (r rule, ok bool) {
	f := &follower{read: read, budget: maxEdge}
	f.follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		switch {
		case p.lost || p.base != regSP || inst.Op == x86asm.CALL:
		case inst.Op == x86asm.RET:
			r, ok = inferredRule(regSP, p.offset+wordSize, &p.popped, p.offset+wordSize)
		case inst.Op == x86asm.MOV && inst.Args[0] == x86asm.RBP && inst.Args[1] == x86asm.RSP:
			r, ok = inferredRule(regSP, p.offset+2*wordSize, &p.popped, p.offset+2*wordSize)
		default:
			return false
		}
		return true
	})
	return r, ok
}

// epilogueRule is edgeRule for a method with a frame of fixed size, in which the frame pointer may be any register.
func epilogueRule(read cfi.Reader, addr uint64) (r rule, ok bool) {
	(&follower{read: read, budget: maxEdge}).follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		if inst.Op == x86asm.RET && !p.lost && p.base == regSP {
			r, ok = inferredRule(regSP, p.offset+wordSize, &p.popped, p.offset+wordSize)
		}
		return inst.Op == x86asm.RET || inst.Op == x86asm.CALL
	})
	return r, ok
}

// prologueRule takes from the whole frame what is still to be built of it.
func prologueRule(read cfi.Reader, addr uint64, blob hotspot.Blob) rule {
	r, saved := frameOf(regSP, wordSize), true
	(&follower{read: read, budget: maxPrologue}).follow(path{pc: addr, base: regSP}, func(p *path, inst x86asm.Inst) bool {
		if _, stores := inst.Args[0].(x86asm.Mem); stores && inst.Args[1] == x86asm.RBP && p.pc < blob.Built {
			saved = false
		}
		if size := int64(blob.FrameSize) + p.offset; p.pc == blob.Built && !p.lost && size > wordSize {
			if r = frameOf(regSP, int32(size)); saved && !p.pushed[regFP].used {
				r.save(regFP, -2*wordSize)
			}
		}
		return p.pc == blob.Built
	})
	r.flags = inferred
	return r
}
