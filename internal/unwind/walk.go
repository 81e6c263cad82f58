package unwind

import (
	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// MaxFrames is the depth at which a stack is cut.
const MaxFrames = 16384

// A Region is a range of executable memory.
type Region struct {
	Start, End uint64
	Bias       uint64 // subtracted from an address to get the table's
	Table      *Table // nil when the code cannot be read
}

// Code is the executable memory of a process.
type Code interface {
	// Region returns the region that holds pc, or nil.
	Region(pc uint64) *Region
}

// A Walker unwinds stacks, one at a time. The zero value is ready; once its tables have seen the addresses, a walk
// allocates nothing.
type Walker struct {
	memory memory
	regs   registers
	before registers // regs before a doubtful step
	progress

	// nearby saves the lock and the hash of a table's own cache.
	nearby [1 << nearbyBits]struct {
		table uint64
		site  site
		rule  rule
	}
}

const nearbyBits = 11

// registers are in DWARF's order. Where that has no place for the program counter, it comes last.
type registers [max(cfi.Columns, regPC+1)]uint64

type progress struct {
	code   Code
	region *Region

	returned bool   // regs[regPC] is a return address
	guessed  bool   // a step was not taken from tables, so the rest must prove itself
	doubtful bool   // the last step was inferred
	growing  bool   // the last step left morestack
	goCall   uint64 // the stack pointer of the call into C that a callback came from
	released bool   // the thread has let go of its goroutine
	linkage         //nolint:unused // only on x86-64

	chain   []uint64 // the snapshot's, until it has been tried
	firstFP uint64
}

// Walk appends the snapshot's call path to frames[:0], leaf first. The path is complete only if it ends at a root.
func (w *Walker) Walk(s *Snapshot, code Code, frames []Frame) ([]Frame, recorder.Cut) {
	w.progress = progress{code: code, chain: s.Chain, firstFP: s.Regs.R[regFP]}
	copy(w.regs[:], s.Regs.R[:])
	w.regs[regPC] = s.Regs.PC
	w.memory.reset(s, code)
	frames, trusted, cut := w.walk(frames[:0])
	if cut != recorder.Complete {
		// What was read late counts only if it reaches a root, or as far as the limit allows.
		if w.memory.stale && cut != recorder.CutTooDeep {
			frames, cut = frames[:trusted], recorder.CutStackCopy
		}
		frames[len(frames)-1].CFA = 0
	}
	w.progress, w.memory = progress{}, memory{buffer: w.memory.buffer} // an idle walker must not keep a process's files
	return frames, cut
}

// walk also returns how many of the frames come from the snapshot's own instant.
func (w *Walker) walk(frames []Frame) (_ []Frame, trusted int, cut recorder.Cut) {
	for len(frames) < MaxFrames {
		pc, sp := w.ruleAddr(), w.regs[regSP]
		r, known := w.ruleAfter(frames, pc)
		if len(frames) > 0 && !w.plausible(r, known) {
			if w.stepAgain() {
				frames[len(frames)-1].CFA = w.regs[regSP]
				continue
			}
			if known || w.guessed {
				return frames, trusted, recorder.CutNoUnwindInfo
			}
			return frames, trusted, recorder.CutUnknownCode
		}
		if r.has(planted) {
			pc = w.regs[regPC]
		}
		frames = append(frames, Frame{PC: pc, SP: sp, Signal: r.has(signalFrame)})
		if !w.memory.stale {
			trusted = len(frames)
		}
		if !known {
			return frames, trusted, recorder.CutUnknownCode
		}
		if w.chain != nil && r.has(golang) && !w.memory.stale {
			if whole, ok := w.followChain(frames, r); ok {
				return whole, len(whole), recorder.Complete
			}
			r, _ = w.rule(w.ruleAddr()) // the chain's rules may have taken its place
		}
		root, cut := w.step(r)
		if root {
			frames[len(frames)-1].CFA = sp + wordSize
		}
		if root || cut != recorder.Complete {
			return frames, trusted, cut
		}
		frames[len(frames)-1].CFA = w.regs[regSP]
	}
	return frames, trusted, recorder.CutTooDeep
}

// ruleAddr is the running instruction, or lies inside the call.
func (w *Walker) ruleAddr() uint64 {
	if w.returned {
		return w.regs[regPC] - 1
	}
	return w.regs[regPC]
}

// ruleAfter is rule for the caller of those frames.
func (w *Walker) ruleAfter(frames []Frame, pc uint64) (r *rule, known bool) {
	if r, known = w.rule(pc); !known && pc < pageSize && len(frames) > 0 && frames[len(frames)-1].Signal {
		return &nullCall, true
	}
	return r, known
}

// nullCall is the rule of a call through a null pointer, whose handler is running.
var nullCall = rule{kind: ruleOffsets, cfaReg: regSP, cfaOffset: callPush, flags: inferred}

// unreadable is the rule of code that has no table.
var unreadable = rule{flags: afterCall}

// rule returns the rule at regs[regPC], valid until the next call, and whether pc is code at all.
func (w *Walker) rule(pc uint64) (r *rule, known bool) {
	if w.region == nil || pc < w.region.Start || pc >= w.region.End {
		if w.region = w.code.Region(pc); w.region == nil {
			return &unreadable, false
		}
	}
	table := w.region.Table
	if table == nil {
		return &unreadable, true
	}
	const goldenRatio = 0x9e3779b97f4a7c15
	addr := w.regs[regPC] - w.region.Bias
	key := siteOf(addr, w.returned)
	id := table.id.Load()
	entry := &w.nearby[(uint64(key)+id)*goldenRatio>>(64-nearbyBits)]
	if entry.table != id || entry.site != key {
		entry.table, entry.site, entry.rule = id, key, table.rule(addr, w.returned)
	}
	return &entry.rule, true
}

// plausible reports whether the last step led to a caller.
func (w *Walker) plausible(r *rule, known bool) bool {
	switch {
	case !known:
		return false
	case w.growing:
		w.growing = false
		return r.kind == ruleOffsets && r.cfaOffset == callPush // a prologue, before the frame exists
	case !w.returned || !w.guessed && !w.memory.stale:
		return true
	}
	return r.has(afterCall | signalFrame | planted)
}

// stepAgain takes an inferred step that led nowhere again, by the frame pointer.
func (w *Walker) stepAgain() bool {
	if !w.doubtful {
		return false
	}
	w.regs, w.doubtful = w.before, false
	return w.stepFramePointer(&rule{}) == recorder.Complete
}

// step moves the registers to the caller.
func (w *Walker) step(r *rule) (root bool, cut recorder.Cut) {
	sp := w.regs[regSP]
	if r.has(switches) && (r.kind != ruleRow || r.row.Signal) { // other rows mostly realign the stack
		w.memory.switchStack()
	}
	if r.has(signalFrame) {
		w.memory.signal = sp
	}
	w.released = w.released || r.has(releases)
	if w.doubtful = r.flags&(inferred|switches) == inferred && r.cfaReg != regFP; w.doubtful {
		w.before = w.regs
	}
	switch r.kind {
	case ruleCloned:
		if w.regs[regResult] == 0 {
			return true, recorder.Complete
		}
		fallthrough
	case ruleOffsets:
		cfa := w.regs[r.cfaReg] + uint64(r.cfaOffset)
		if r.cfaReg != regSP {
			w.noteLeap(cfa)
		}
		if cut = w.stepOffsets(r, cfa); cut == recorder.Complete && w.beforeProgram() {
			return true, cut
		}
	case ruleRoot:
		return true, recorder.Complete
	case ruleRow:
		cut = w.stepRow(r.row)
	case ruleSignalContext:
		cut = w.stepSignal()
	case ruleFramePointer:
		cut = w.stepFramePointer(r)
	case ruleGoCallback:
		cut = w.leaveCallback(r)
	case ruleGoCall:
		cut = w.leaveC(r)
	case ruleGoGrow:
		root, cut = w.leaveMorestack()
	case ruleJVMInterpreter:
		cut = w.leaveJVMInterpreter(r)
	case ruleHit:
		w.returned = true
		return false, w.leaveHit()
	case ruleMoved:
		w.regs[regPC] += uint64(r.cfaOffset)
		w.leaveSplice(uint64(r.count) * wordSize)
		w.returned = false
		return false, recorder.Complete
	}
	w.returned = !r.has(interrupter)
	w.guessed = w.guessed || r.has(inferred)
	// A caller's frame is above its callee's. Only a leaf that holds its return address in a register has none.
	if cut == recorder.Complete && !r.has(switches) && (w.regs[regSP] < sp || w.regs[regSP] == sp && r.kind != ruleRow && !r.returnsByLink()) {
		cut = recorder.CutNoUnwindInfo
	}
	return root, cut
}

// noteLeap takes a frame of no fixed size that ends far away for a switch of stacks. Tables do not mark one.
func (w *Walker) noteLeap(cfa uint64) {
	const far = 256 << 10
	if cfa-w.regs[regSP] > far {
		w.memory.switchStack()
	}
}

func (w *Walker) stepFramePointer(r *rule) recorder.Cut {
	const maxFrame = 8 << 20
	w.guessed = true
	fp := w.regs[regFP]
	if fp%wordSize != 0 || fp-w.regs[regSP] > maxFrame && !r.has(switches) {
		return recorder.CutNoUnwindInfo
	}
	w.noteLeap(fp)
	return w.stepFrameRecord(fp)
}

func (w *Walker) stepSignal() recorder.Cut {
	context := w.regs[regSP] + contextOffset
	for i, reg := range contextRegs {
		value, ok := w.memory.Word(context + uint64(i)*wordSize)
		if !ok {
			return recorder.CutStackCopy
		}
		w.regs[reg] = value
	}
	return recorder.Complete
}

func (w *Walker) stepRow(row *cfi.Row) recorder.Cut {
	cfa, cut := w.evaluate(&row.CFA)
	if cut != recorder.Complete {
		return cut
	}
	w.noteLeap(cfa)
	caller := w.regs
	caller[regSP] = cfa
	caller[regPC], cut = w.keptReturn(row.ReturnReg) // until a rule for the return address is found
	for i := range row.Regs {
		r := &row.Regs[i]
		value, failed := w.evaluate(r, cfa)
		inMemory := failed == recorder.Complete && (r.Kind == cfi.AtOffset || r.Kind == cfi.AtExpression)
		switch {
		case r.Column == row.ReturnReg && inMemory:
			var ok bool
			if caller[regPC], ok = w.memory.Word(value); !ok {
				return recorder.CutStackCopy
			}
			cut = recorder.Complete
		case r.Column == row.ReturnReg:
			caller[regPC], cut = value, failed
		case inMemory && r.Column == regFP && value >= cfa && !row.Signal:
			// After realigning the stack, GCC goes on saying that the frame pointer points at its saved self.
		case inMemory:
			w.restore(&caller[r.Column], value)
		default:
			caller[r.Column] = value
		}
	}
	caller[regPC] = Unsigned(caller[regPC])
	w.regs = caller
	return cut
}

// evaluate returns a rule's value, or the address of it.
func (w *Walker) evaluate(r *cfi.Rule, cfa ...uint64) (uint64, recorder.Cut) {
	switch r.Kind {
	case cfi.AtOffset, cfi.IsOffset:
		return cfa[0] + uint64(r.Offset), recorder.Complete
	case cfi.InRegister:
		if r.Reg < cfi.Columns {
			return w.regs[r.Reg] + uint64(r.Offset), recorder.Complete
		}
	case cfi.AtExpression, cfi.IsExpression:
		if value, ok := cfi.Eval(r.Expr, (*[cfi.Columns]uint64)(w.regs[:]), &w.memory, cfa...); ok {
			return value, recorder.Complete
		}
		return 0, recorder.CutStackCopy
	}
	return 0, recorder.CutNoUnwindInfo
}
