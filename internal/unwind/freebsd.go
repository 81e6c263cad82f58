package unwind

import (
	"bytes"
	"debug/elf"

	"xtop/internal/unwind/internal/cfi"
)

// FreeBSD's kernel calls a signal handler from a trampoline in a page that all processes share, which has no file.
// These are its instructions from the handler's return to the call of sigreturn.
var freeBSDTrampolines = map[elf.Machine]struct {
	code []byte
	// regs are the words of the mcontext_t, from first bytes above the stack pointer.
	first int64
	regs  []uint8
}{
	elf.EM_X86_64: {
		[]byte{0x48, 0x8d, 0x7c, 0x24, 0x10, 0x6a, 0x00, 0x48, 0xc7, 0xc0, 0xa1, 0x01}, // lea 16(%rsp), %rdi; push $0; mov $417, %rax
		16 + 16 + 8, []uint8{5, 4, 1, 2, 8, 9, 0, 3, 6, 10, 11, 12, 13, 14, 15, notKept, notKept, notKept, notKept, 16, notKept, notKept, 7},
	},
	elf.EM_AARCH64: {
		[]byte{0xe0, 0x03, 0x00, 0x91, 0x00, 0x40, 0x01, 0x91, 0x28, 0x34, 0x80, 0xd2}, // mov x0, sp; add x0, x0, #80; mov x8, #417
		80 + 16, contextRegs[:], // as on Linux
	},
}

const notKept = 0xff

// freeBSDSignalRule returns the rule of a return address in that trampoline.
func freeBSDSignalRule(read cfi.Reader, addr uint64) (rule, bool) {
	trampoline := freeBSDTrampolines[machine]
	code := make([]byte, len(trampoline.code))
	if !bytes.Equal(code[:read(code, addr)], trampoline.code) {
		return rule{}, false
	}
	row := cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Reg: regSP}, ReturnReg: regPC, Signal: true}
	for i, reg := range trampoline.regs {
		if reg != notKept {
			row.Regs = append(row.Regs, cfi.Rule{Kind: cfi.AtOffset, Column: reg, Offset: trampoline.first + int64(i)*wordSize})
		}
	}
	return compile(row), true
}
