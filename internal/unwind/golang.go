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
	r := goFrame(read, pc, delta)
	switch name := f.Name(); {
	case name == "runtime.goschedImpl" || name == "runtime.preemptPark":
		r.flags = releases
	case name == "runtime.sigtramp" || name == "crosscall2":
		r = calledFromC(read, r, pc, returned)
	case name == "runtime.asyncPreempt" || name == "runtime.sigpanic0" || name == "runtime.sigpanic":
		r = calledByHandler(r)
	case name == "runtime.goexit":
		r = rule{kind: ruleRoot, flags: planted}
	case f.Flags&gotab.TopFrame != 0:
		r = rule{kind: ruleRoot}
	case f.Flags&gotab.SPWrite != 0:
		r = goSwitchRule(read, f, r, pc, returned)
	}
	return r, true
}

// Offsets in the runtime's g and m. Those of g have not changed since Go 1.5; m.curg moves, and is searched for.
const (
	gM         = 48
	gSavedSP   = 56
	gSavedPC   = 64
	gSavedSelf = 72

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
			w.resumeGoroutine(fields)
			return false, recorder.Complete
		}
		return false, recorder.CutStackCopy
	}
	return true, recorder.Complete // a preempted goroutine has been put back in the queue
}
