package unwind

import (
	"slices"

	"xtop/internal/unwind/internal/cfi"
)

type ruleKind uint8

const (
	ruleFramePointer ruleKind = iota // nothing describes the code: a guess
	ruleOffsets                      // the CFA is a register plus an offset, with the saved registers around it
	ruleRow                          // anything else that DWARF can say
	ruleRoot
	ruleCloned        // just after the clone system call: a root in the new thread, ruleOffsets in the old
	ruleSignalContext // the kernel saved every register at the stack pointer
	ruleGoCallback    // runtime.cgocallback
	ruleGoCall        // runtime.asmcgocall
	ruleGoGrow        // runtime.morestack
	ruleHit           // in the program of a hook
	ruleMoved         // in a trampoline: as at the address cfaOffset away, with count more words on the stack
	ruleJVMInterpreter
)

type ruleFlags uint8

const (
	afterCall   ruleFlags = 1 << iota // the address follows a call instruction
	inferred                          // the rule comes from reading the code, so its result must be checked
	switches                          // the caller may be on another stack
	interrupter                       // the caller was interrupted, so its address is not that of a return
	signalFrame
	planted // returned to without having called, at the start of a coroutine
	golang
	releases // Go's scheduler lets go of the goroutine here
)

// A rule leads from one address to the caller. Nearly all are ruleOffsets, which is flat so that it is cheap to keep
// and to apply.
type rule struct {
	kind      ruleKind
	flags     ruleFlags
	cfaReg    uint8
	count     uint8
	cfaOffset int32
	function  uint32 // the low bits of its address, or 0
	saved     [maxSaved]savedReg
	row       *cfi.Row
}

type savedReg struct {
	reg   uint8
	words wordOffset // from the CFA
}

func (r *rule) has(f ruleFlags) bool { return r.flags&f != 0 }

func (r *rule) saves(reg uint8) bool {
	return slices.ContainsFunc(r.saved[:r.count], func(s savedReg) bool { return s.reg == reg })
}

// save notes that a register lies at an offset from the CFA, and reports whether the rule can hold that.
func (r *rule) save(reg uint8, offset int64) bool {
	words := wordOffset(offset / wordSize)
	if int(r.count) == len(r.saved) || int64(words)*wordSize != offset {
		return false
	}
	r.saved[r.count] = savedReg{reg, words}
	r.count++
	return true
}

// frameOf returns the rule of a frame whose CFA is reg plus offset, with the return address where the call left it.
func frameOf(reg uint8, offset int32) rule {
	return rule{kind: ruleOffsets, cfaReg: reg, cfaOffset: offset}
}

// linkedFrame returns the rule of a frame that keeps a frame pointer.
func linkedFrame() rule {
	r := frameOf(regFP, 2*wordSize)
	r.save(regFP, -2*wordSize)
	r.saveReturn(-wordSize)
	return r
}

func compile(row cfi.Row) rule {
	flat := frameOf(row.CFA.Reg, int32(row.CFA.Offset))
	fits := row.CFA.Kind == cfi.InRegister && row.CFA.Reg < cfi.Columns && int64(flat.cfaOffset) == row.CFA.Offset
	returns := row.ReturnReg == regLink
	for _, r := range row.Regs {
		switch {
		case r.Column == row.ReturnReg && r.Kind == cfi.Undefined:
			return rule{kind: ruleRoot}
		case r.Column == row.ReturnReg:
			returns = r.Kind == cfi.AtOffset && flat.saveReturn(r.Offset)
		default:
			fits = fits && r.Kind == cfi.AtOffset && r.Column != regSP && flat.save(r.Column, r.Offset)
		}
	}
	switch {
	case row.Signal:
		return rule{kind: ruleRow, row: &row, flags: signalFrame | interrupter | switches}
	case fits && returns:
		return flat
	case row.CFA.Kind == cfi.IsExpression:
		return rule{kind: ruleRow, row: &row, flags: switches}
	}
	return rule{kind: ruleRow, row: &row}
}
