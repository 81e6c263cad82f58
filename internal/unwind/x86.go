package unwind

import (
	"bytes"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/unwind/internal/cfi"
)

// This file and infer.go hold what is particular to x86-64. Files of other machines have no rules.

const wordSize = 8

// DWARF's register numbers.
const (
	regResult = 0
	regBX     = 3
	regFP     = 6
	regSP     = 7
	regR12    = 12
	regG      = 14 // Go's current goroutine
	regPC     = 16
)

// A signal handler returns to its trampoline with the stack pointer at a ucontext, whose saved registers start
// contextOffset bytes in.
const contextOffset = 40

var contextRegs = [...]uint8{8, 9, 10, 11, 12, 13, 14, 15, 5, 4, regFP, regBX, 1, 0, 2, regSP, regPC}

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

const reach = 16

// surroundings are the code bytes on both sides of an address, which is that of index reach.
type surroundings [2 * reach]byte

func readAround(read cfi.Reader, addr uint64) surroundings {
	var s surroundings
	if read(s[:], addr-reach) <= reach { // the start of a segment
		read(s[reach:], addr)
	}
	return s
}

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
