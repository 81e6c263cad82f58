package unwind

import (
	"encoding/binary"

	"xtop/internal/gotab"
	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// A Go thread has three stacks: the running goroutine's, the system stack (g0) for the runtime, C and the vDSO, and
// one for signal handlers. The functions that switch between them set the frame pointer first, so since Go 1.21 it
// leads back across. morestack clears it, and is crossed through the runtime's own records.

func goRule(read cfi.Reader, f gotab.Func, pc uint64, returned bool) (rule, bool) {
	delta, ok := f.SPDelta(pc)
	if !ok || delta < 0 {
		return rule{}, false
	}
	r := frameOf(regSP, delta+wordSize)
	if delta > 0 {
		r.save(regFP, -2*wordSize)
	}
	switch name := f.Name(); {
	case name == "runtime.goschedImpl" || name == "runtime.preemptPark":
		r.flags = releases
	case name == "runtime.sigtramp" || name == "crosscall2":
		// These are called from C, and push its registers in one block.
		if delta >= 6*wordSize {
			for i, reg := range []uint8{regBX, regR12, regR12 + 1, regR12 + 2, regR12 + 3} {
				r.save(reg, int64(i-7)*wordSize)
			}
		}
	case name == "runtime.asyncPreempt" || name == "runtime.sigpanic0" || name == "runtime.sigpanic":
		r.flags = interrupter // a signal handler made it look called
	case name == "runtime.goexit":
		r = rule{kind: ruleRoot, flags: planted}
	case f.Flags&gotab.TopFrame != 0:
		r = rule{kind: ruleRoot}
	case f.Flags&gotab.SPWrite != 0:
		before, _ := f.SPDelta(pc - 1)
		r = goSwitchRule(name, r, delta > 0 && before > 0 && pc > f.Entry, returned || loadsStackPointer(read, f.Entry, pc))
	}
	return r, true
}

// goSwitchRule is the rule of a function that sets the stack pointer; plain holds until it has.
func goSwitchRule(name string, plain rule, framed, switched bool) rule {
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

// Offsets in the runtime's g and m. Those of g have not changed since Go 1.5; m.curg moves, and is searched for.
const (
	gM         = 48
	gSavedSP   = 56
	gSavedPC   = 64
	gSavedSelf = 72
	gSize      = 80

	mCurrentFirst = 176
	mCurrentLast  = 200
)

// leaveMorestack steps to the function whose prologue called for a larger stack, or was preempted.
func (w *Walker) leaveMorestack() (root bool, cut recorder.Cut) {
	if w.released {
		return true, recorder.Complete
	}
	m, ok := w.memory.Word(w.regs[regG] + gM)
	if !ok {
		return false, recorder.CutStackCopy
	}
	for offset := uint64(mCurrentFirst); offset <= mCurrentLast; offset += wordSize {
		g, ok := w.memory.Word(m + offset)
		if !ok {
			return false, recorder.CutStackCopy
		}
		fields := w.memory.bytes(g, gSize)
		field := func(offset int) uint64 { return binary.LittleEndian.Uint64(fields[offset:]) }
		if fields == nil || field(gSavedSelf) != g || field(gM) != m {
			continue
		}
		if sp := field(gSavedSP); sp != 0 {
			w.regs[regSP], w.regs[regPC] = sp, field(gSavedPC)
			w.growing = true
			return false, recorder.Complete
		}
		return false, recorder.CutStackCopy
	}
	return true, recorder.Complete // a preempted goroutine has been put back in the queue
}
