package unwind

import (
	"cmp"
	"encoding/binary"
	"slices"

	"xtop/internal/a64"
	"xtop/internal/gotab"
	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// A Go frame has its return address at the stack pointer, and its caller's frame pointer just below that, which is
// where its own points.

// Offsets in the runtime's g. The saved link register was in the second place, and the first held 0, before Go 1.25.
const gStackTop, gSavedLink, gSavedLinkOld, gSize = 8, 88, 96, 104

func goFrame(read cfi.Reader, pc uint64, delta int32) rule {
	const storeFP = 0xf81f83fd // stur x29, [sp, #-8]
	if delta == 0 {
		return frameOf(regSP, 0)
	}
	row := cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Reg: regSP, Offset: int64(delta)}, ReturnReg: regLink}
	row.Regs = []cfi.Rule{{Kind: cfi.AtOffset, Column: regLink, Offset: -int64(delta)}}
	if code := readAround(read, pc); code.at(0) != storeFP {
		row.Regs = append(row.Regs, cfi.Rule{Kind: cfi.AtOffset, Column: regFP, Offset: -int64(delta) - wordSize})
	}
	return compile(row)
}

// calledFromC is the rule of a function that saves C's registers by hand.
func calledFromC(read cfi.Reader, r rule, pc uint64, returned bool) rule {
	if returned {
		pc++
	}
	if whole, ok := (&follower{read: read, budget: maxFollowed}).fromEpilogue(pc, returned); ok {
		whole.flags = 0
		return whole
	}
	return r
}

// calledByHandler is the rule of a function that a signal handler has made look called. The handler has pushed the
// link register, in 16 bytes.
func calledByHandler(plain rule) rule {
	const pushed = 2 * wordSize
	r := frameOf(regSP, plain.cfaOffset+pushed)
	for _, s := range plain.saved[:plain.count] {
		r.save(s.reg, int64(s.words)*wordSize-pushed)
	}
	r.save(regLink, -pushed)
	r.flags = interrupter
	return r
}

// goSwitchRule is the rule of a function that sets the stack pointer; plain holds until it has.
func goSwitchRule(read cfi.Reader, f gotab.Func, plain rule, pc uint64, returned bool) rule {
	name := f.Name()
	switched, noted := switchesBefore(read, f.Entry, pc&^(a64.Size-1))
	switch {
	case name == "gogo" || name == "runtime.mcall" && (switched || returned):
		// The scheduler has left its goroutine, which may be running elsewhere by now.
		return rule{kind: ruleRoot}
	case name == "runtime.morestack" && (switched || returned):
		return rule{kind: ruleGoGrow, flags: switches}
	case !switched:
		plain.flags |= inferred
		return plain
	case name == "runtime.asmcgocall" && noted:
		plain.kind = ruleGoCall
	case name == "runtime.asmcgocall" || !plain.saves(regFP):
		return rule{flags: switches}
	default: // the frame pointer stays behind
		plain.cfaReg, plain.cfaOffset = regFP, plain.cfaOffset+wordSize
	}
	plain.flags = switches | inferred
	return plain
}

// switchesBefore reports whether the straight way from a function's start to pc leaves the stack pointer on another
// stack, and whether it has stored a second word there since. Each such function leaves and comes back in turn.
func switchesBefore(read cfi.Reader, entry, pc uint64) (switched, noted bool) {
	f := follower{read: read}
	for at := entry; at < pc && at-entry < 1<<10; at += a64.Size {
		in := f.fetch(at)
		to, from, _, adds := in.AddsImmediate()
		a, accesses := in.Access()
		switch {
		case in.Flow() == a64.Return:
			switched, noted = false, false
		case adds && to == a64.SP && from != a64.SP:
			// asmcgocall moves twice on its way out: to the other stack, and down from there through r13.
			switched, noted = !switched || from == 13, false
		case accesses && !a.Load && a.Base == a64.SP && a.Offset == wordSize:
			noted = switched
		}
	}
	return switched, noted
}

func (w *Walker) leaveCallback(*rule) recorder.Cut { return recorder.CutNoUnwindInfo }

// leaveC steps from C code to the goroutine that called it. asmcgocall has noted the goroutine and its depth, which
// stay right if its stack moves, or 0 and the stack pointer.
func (w *Walker) leaveC(r *rule) recorder.Cut {
	g, ok := w.memory.Word(w.regs[regSP])
	sp, _ := w.memory.Word(w.regs[regSP] + wordSize)
	if ok && g != 0 {
		var top uint64
		top, ok = w.memory.Word(g + gStackTop)
		sp = top - sp
	}
	if !ok {
		return recorder.CutStackCopy
	}
	return w.stepOffsets(r, sp+uint64(r.cfaOffset))
}

// resumeGoroutine takes the link register from the fields of a g that has called morestack.
func (w *Walker) resumeGoroutine(fields []byte) {
	le := binary.LittleEndian
	w.regs[regLink], w.resumed = cmp.Or(le.Uint64(fields[gSavedLink:]), le.Uint64(fields[gSavedLinkOld:])), w.regs[regSP]
}

// keepsChain reports whether the frame pointers go on from the frame whose rule is r to another stack.
func (w *Walker) keepsChain(r *rule) bool { return r.kind == ruleOffsets && r.cfaReg == regFP }

// chainFrom returns the return addresses from the present frame outwards. The first frame pointers lie below the copy,
// so the frame is found by its address.
func (w *Walker) chainFrom(uint64) []uint64 {
	if at := slices.Index(w.chain, w.regs[regPC]); at >= 0 {
		return w.chain[at+1:]
	}
	return nil
}
