//go:build !arm64

package unwind

import (
	"xtop/internal/gotab"
	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// gSize covers the fields of the runtime's g that are read.
const gSize = 80

func goFrame(_ cfi.Reader, _ uint64, delta int32) rule {
	r := frameOf(regSP, delta+wordSize)
	if delta > 0 {
		r.save(regFP, -2*wordSize)
	}
	return r
}

// calledFromC is the rule of a function that pushes C's registers in one block.
func calledFromC(_ cfi.Reader, r rule, _ uint64, _ bool) rule {
	if r.cfaOffset >= 7*wordSize {
		for i, reg := range []uint8{regBX, regR12, regR12 + 1, regR12 + 2, regR12 + 3} {
			r.save(reg, int64(i-7)*wordSize)
		}
	}
	return r
}

// calledByHandler is the rule of a function that a signal handler has made look called.
func calledByHandler(r rule) rule {
	r.flags = interrupter
	return r
}

func (w *Walker) resumeGoroutine([]byte) {}

// keepsChain reports whether the frame pointer is that of the frame whose rule is r.
func (w *Walker) keepsChain(r *rule) bool {
	return (r.kind == ruleOffsets || r.kind == ruleGoCall) && w.goCall == 0 && r.saves(regFP) &&
		(r.cfaReg != regSP || w.regs[regSP]+uint64(r.cfaOffset) == w.regs[regFP]+2*wordSize)
}

// goSwitchRule is the rule of a function that sets the stack pointer; plain holds until it has.
func goSwitchRule(read cfi.Reader, f gotab.Func, plain rule, pc uint64, returned bool) rule {
	before, _ := f.SPDelta(pc - 1)
	name, framed := f.Name(), plain.cfaOffset > wordSize && before > 0 && pc > f.Entry
	switched := returned || loadsStackPointer(read, f.Entry, pc)
	switch {
	case switched && (name == "runtime.mcall" || name == "runtime.clone") || name == "gogo":
		// The scheduler has left its goroutine, which may be running elsewhere by now.
		return rule{kind: ruleRoot}
	case name == "runtime.morestack" && switched:
		return rule{kind: ruleGoGrow, flags: switches}
	case !framed && switched:
		return rule{flags: switches}
	case !framed:
		plain.flags |= inferred
		return plain
	}
	r := linkedFrame()
	r.flags = switches | inferred
	switch name {
	case "runtime.cgocallback":
		r.kind, r.cfaOffset = ruleGoCallback, plain.cfaOffset
	case "runtime.asmcgocall":
		r.kind, r.cfaOffset = ruleGoCall, plain.cfaOffset
	}
	return r
}

// leaveCallback steps from Go code that C called back to that C code. A copy of cgocallback's frame lies on the
// goroutine's stack, right below that of the call into C.
func (w *Walker) leaveCallback(r *rule) recorder.Cut {
	if top := w.regs[regSP] + uint64(r.cfaOffset); top != w.regs[regFP]+2*wordSize {
		w.goCall = top
	}
	return w.stepOffsets(r, w.regs[regFP]+2*wordSize)
}

// leaveC steps from C code to the goroutine that called it. During a callback the goroutine's stack can move, which
// leaves the frame pointer that C saved pointing at the old one.
func (w *Walker) leaveC(r *rule) recorder.Cut {
	cfa := w.regs[regFP] + 2*wordSize
	if w.goCall != 0 {
		cfa, w.goCall = w.goCall+uint64(r.cfaOffset), 0
	}
	return w.stepOffsets(r, cfa)
}

// chainFrom returns the return addresses from the frame at fp outwards. It takes the kernel's steps again, as far as
// the copy reaches, to learn which of them that frame was.
func (w *Walker) chainFrom(fp uint64) []uint64 {
	at, ok := w.firstFP, true
	for i := 0; ok && i < len(w.chain); i++ {
		if at == fp {
			return w.chain[i:]
		}
		at, ok = w.memory.copied(at)
	}
	return nil
}
