//go:build !arm64

package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// The files named x86 hold what is particular to x86-64. Code of other machines has no rules.

const (
	machine  = elf.EM_X86_64
	wordSize = 8
	callPush = wordSize // what a call puts on the stack
	maxSaved = 10
)

type wordOffset = int8

// DWARF's register numbers.
const (
	regResult = 0
	regBX     = 3
	regSecond = 4
	regFirst  = 5
	regFP     = 6
	regSP     = 7
	regR12    = 12
	regG      = 14 // Go's current goroutine
	regPC     = 16
	regLink   = cfi.Columns // there is none
)

// A signal handler returns to its trampoline with the stack pointer at a ucontext, whose saved registers start
// contextOffset bytes in.
const contextOffset, maskOffset, contextSize = 40, 296, 304

var contextRegs = [...]uint8{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, regFP, regBX, 1, 0, 2, regSP, regPC}

// KernelWords is the size of the kernel's struct pt_regs.
const KernelWords = 21

// A hit starts with it too: its size there, and what its words hold.
const hitWords, kernelPC, kernelSP = 21, 16, 19

var hitRegs = [...]uint8{15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5}

// Instructions that are recognised by their bytes.
var (
	endBranch     = []byte{0xf3, 0x0f, 0x1e, 0xfa}
	signalReturns = [][]byte{
		{0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05}, // mov $SYS_rt_sigreturn, %rax; syscall
		{0xb8, 15, 0, 0, 0, 0x0f, 0x05},             // the same with %eax
	}
	entryStarts = [][]byte{
		{0x31, 0xed},       // xor %ebp, %ebp
		{0x48, 0x31, 0xed}, // xor %rbp, %rbp
		{0x48, 0x89, 0xe7}, // mov %rsp, %rdi: the loader
	}
	cloneCalls = [][]byte{
		{0xb8, 0x38, 0, 0, 0, 0x0f, 0x05}, // mov $SYS_clone, %eax; syscall
		{0xb8, 0xb3, 1, 0, 0, 0x0f, 0x05}, // SYS_clone3
	}
	contextEnd  = []byte{0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24} // glibc's makecontext: mov %rbx, %rsp; mov (%rsp), %rdi
	threadStart = []byte{0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1}       // musl's clone: xor %ebp, %ebp; pop %rdi; call *%r9
)

// inSignalReturn reports whether the address is in the trampoline that signal handlers return to. Only glibc
// describes its own.
func (s *surroundings) inSignalReturn(returned bool) bool {
	for _, code := range signalReturns {
		atStart, atSyscall := bytes.HasPrefix(s[reach:], code), bytes.HasSuffix(s[:reach+2], code)
		if atStart || !returned && (atSyscall || bytes.HasSuffix(s[:reach], code)) {
			return true
		}
	}
	return false
}

func (s *surroundings) startsThread() bool { return bytes.HasSuffix(s[:reach], threadStart) }

// followsClone reports whether the address is among the few instructions that tell a new thread from its creator.
func (s *surroundings) followsClone() bool {
	return slices.ContainsFunc(cloneCalls, func(code []byte) bool { return bytes.Contains(s[:reach], code) })
}

func (s *surroundings) endsContext() bool {
	return bytes.HasPrefix(bytes.TrimPrefix(s[reach:], endBranch), contextEnd)
}

// pushedByPLT returns the number of words that lazy binding has pushed, if the address is in its part of a PLT:
//
//	an entry:   push $index; jmp first
//	the first:  push GOT+8(%rip); jmp *GOT+16(%rip)
func (s *surroundings) pushedByPLT() (int32, bool) {
	entry := func(at int) bool { return s[at] == 0x68 && s[at+5] == 0xe9 }
	first := func(at int) bool { return s[at] == 0xff && s[at+1] == 0x35 && s[at+6] == 0xff && s[at+7] == 0x25 }
	switch {
	case entry(reach):
		return 0, true
	case entry(reach - 5), first(reach):
		return 1, true
	}
	return 2, first(reach - 6)
}

func (s *surroundings) followsCall() bool {
	for size := 2; size <= 7; size++ {
		code := s[reach-size : reach]
		if code[0] != 0xe8 && code[0] != 0xff {
			continue
		}
		if inst, ok := decode(code); ok && inst.Op == x86asm.CALL && inst.Len == size {
			return true
		}
	}
	return false
}

func decode(code []byte) (x86asm.Inst, bool) {
	if bytes.HasPrefix(code, endBranch) {
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endBranch)}, true
	}
	inst, err := x86asm.Decode(code, 64)
	return inst, err == nil && inst.Op != 0
}

// loadsStackPointer reports whether an instruction between from and to moves a value into the stack pointer.
func loadsStackPointer(read cfi.Reader, from, to uint64) bool {
	code := make([]byte, min(to-from, 1<<10))
	for code = code[:read(code, from)]; len(code) > 0; {
		inst, ok := decode(code)
		if !ok || inst.Op == x86asm.MOV && inst.Args[0] == x86asm.RSP {
			return ok
		}
		code = code[inst.Len:]
	}
	return false
}

// inEntryCode reports whether addr is in the instructions that the kernel starts a program or its loader at. A
// library's entry address means nothing, so the code must look the part.
func inEntryCode(read cfi.Reader, entry, addr uint64) bool {
	code := make([]byte, 128)
	if addr-entry >= uint64(len(code)) {
		return false
	}
	code = code[:read(code, entry)]
	looksRight := false
	for _, start := range entryStarts {
		looksRight = looksRight || bytes.HasPrefix(bytes.TrimPrefix(code, endBranch), start)
	}
	for at := 0; looksRight; {
		if uint64(at) >= addr-entry {
			return true
		}
		inst, ok := decode(code[at:])
		if !ok || inst.Op == x86asm.JMP || inst.Op == x86asm.RET || inst.Op == x86asm.HLT {
			break
		}
		at += inst.Len
	}
	return false
}

func (t *Table) undescribed(code *surroundings, addr uint64, returned bool) rule {
	if inEntryCode(t.read, t.file.Entry, addr) && (!returned || code.followsCall()) || returned && code.startsThread() {
		return rule{kind: ruleRoot}
	}
	if code.followsClone() && !returned {
		return rule{kind: ruleCloned, cfaReg: regSP, cfaOffset: wordSize, flags: inferred}
	}
	if pushed, ok := code.pushedByPLT(); ok && !returned {
		r := frameOf(regSP, (pushed+1)*wordSize)
		r.flags = inferred
		return r
	}
	return inferRule(t.read, addr, returned)
}

func (w *Walker) stepOffsets(r *rule, cfa uint64) recorder.Cut {
	for _, s := range r.saved[:r.count] {
		addr := cfa + uint64(s.words)*wordSize
		if b := w.memory.current.slice(addr, wordSize); b != nil {
			w.regs[s.reg] = binary.LittleEndian.Uint64(b)
		} else {
			w.restore(&w.regs[s.reg], addr)
		}
	}
	caller, ok := w.memory.Word(cfa - wordSize)
	if !ok {
		return recorder.CutStackCopy
	}
	w.memory.noteReturn(cfa-wordSize, caller)
	w.regs[regSP], w.regs[regPC] = cfa, caller
	return recorder.Complete
}

// restore loads a saved register. In an epilogue the rule still names a slot that has been popped; a copy seldom
// holds it, and the register is right already.
func (w *Walker) restore(reg *uint64, addr uint64) {
	const redZone = 128
	if w.regs[regSP]-addr-1 < redZone && !w.memory.stopped {
		if value, ok := w.memory.copied(addr); ok {
			*reg = value
		}
	} else if value, ok := w.memory.Word(addr); ok {
		*reg = value
	}
}

// Unsigned returns a return address without the signature that arm64 may give it.
func Unsigned(addr uint64) uint64 { return addr }

// CalleeBefore returns the function that the instruction before a return address calls, unless that is through a pointer.
func CalleeBefore(m Memory, returnAddr uint64) (uint64, bool) {
	return relativeAt(readerOf(m), returnAddr-5, 0xe8)
}

// GuessLink has no use without a link register.
func GuessLink(Memory, Regs) []Regs { return nil }

func jumpAt(read cfi.Reader, addr uint64) (uint64, bool) { return relativeAt(read, addr, 0xe9) }

func relativeAt(read cfi.Reader, addr uint64, opcode byte) (uint64, bool) {
	var code [5]byte
	whole := read(code[:], addr) == len(code)
	return addr + uint64(len(code)) + uint64(int32(binary.LittleEndian.Uint32(code[1:]))), whole && code[0] == opcode
}

// A call leaves its return address on the stack, so a walk has no link register to keep track of.
type linkage struct{} //nolint:unused // arm64 has fields here

// saveReturn reports whether a flat rule can have its return address at an offset from the CFA.
func (r *rule) saveReturn(offset int64) bool { return offset == -wordSize }

func (r *rule) returnsByLink() bool { return false }

func (w *Walker) keptReturn(uint8) (uint64, recorder.Cut) {
	return w.regs[regPC], recorder.CutNoUnwindInfo
}

func (w *Walker) beforeProgram() bool { return false }

func (w *Walker) stepFrameRecord(fp uint64) recorder.Cut {
	linked := linkedFrame()
	return w.stepOffsets(&linked, fp+2*wordSize)
}

// leaveSplice undoes what a trampoline does to call a hook.
func (w *Walker) leaveSplice(pushed uint64) { w.regs[regSP] += pushed }
