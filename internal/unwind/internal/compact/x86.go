package compact

import (
	"bytes"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/unwind/internal/cfi"
)

// DWARF's numbers.
const rbx, rbp, rsp, rip = 3, 6, 7, 16

// X86 describes x86-64.
func X86() *CPU {
	c := &CPU{sp: rsp, fp: rbp, returnReg: rip, pushed: 8, decode: decodeX86, released: releasedX86}
	c.row = c.rowX86
	return c
}

// savedX86 are the registers that an encoding numbers from 1.
var savedX86 = [...]uint8{rbx, 12, 13, 14, 15, rbp}

func (c *CPU) rowX86(e entry, read cfi.Reader) (row cfi.Row, ok bool) {
	const framePointer, sizeInPlace, sizeInCode = 1, 2, 3
	field := func(shift, bits int) int64 { return int64(e.encoding >> shift & (1<<bits - 1)) }
	switch field(24, 4) {
	case framePointer:
		row = c.frame(rbp, 16)
		save(&row, rbp, -16)
		for i := range 5 { // upwards, from some words below the frame pointer
			if reg := field(3*i, 3); 0 < reg && reg < int64(len(savedX86)) {
				save(&row, savedX86[reg-1], -16+8*(int64(i)-field(16, 8)))
			}
		}
		return row, true
	case sizeInPlace:
		row = c.frame(rsp, 8*field(16, 8))
	case sizeInCode: // the operand of the prologue's subtraction, and the words that are pushed before it
		var operand [4]byte
		if read(operand[:], e.start+uint64(field(16, 8))) < len(operand) {
			return row, false
		}
		row = c.frame(rsp, int64(le.Uint32(operand[:]))+8*field(13, 3))
	default:
		return row, false
	}
	count := min(field(10, 3), int64(len(savedX86)))
	for i, reg := range permutation(field(0, 10), count) {
		save(&row, reg, -8+8*(int64(i)-count))
	}
	return row, row.CFA.Offset > 8*count
}

// permutation decodes the order of count registers: each digit picks one of those that are left.
func permutation(number, count int64) []uint8 {
	digits := make([]int, count)
	for i := count - 1; i >= 0; i-- {
		left := int64(len(savedX86)) - i
		digits[i], number = int(number%left), number/left
	}
	regs, left := make([]uint8, count), slices.Clone(savedX86[:])
	for i, digit := range digits {
		regs[i] = left[digit]
		left = slices.Delete(left, digit, digit+1)
	}
	return regs
}

var calleeSavedX86 = map[x86asm.Arg][]uint8{
	x86asm.RBX: {rbx}, x86asm.RBP: {rbp}, x86asm.R12: {12}, x86asm.R13: {13}, x86asm.R14: {14}, x86asm.R15: {15},
}

func decodeX86(code []byte, pc uint64) instruction {
	inst, err := x86asm.Decode(code, 64)
	in := instruction{flow: proceeds, size: uint64(inst.Len)}
	first := inst.Args[0]
	distance, direct := first.(x86asm.Rel)
	in.target = pc + in.size + uint64(distance)
	amount, constant := inst.Args[1].(x86asm.Imm)
	through, _ := first.(x86asm.Mem)
	switch op := inst.Op; {
	case err != nil || op == 0 || op == x86asm.UD2 || op == x86asm.UD1 || op == x86asm.INT || op == x86asm.HLT:
		in.flow = stops
	case op == x86asm.CALL:
		in.flow = calls
	case op == x86asm.LEAVE:
		in.loses = true
	case op == x86asm.RET || op == x86asm.JMP && through.Base == x86asm.RIP:
		in.flow = leaves
	case op == x86asm.JMP && direct:
		in.flow = jumps
	case op == x86asm.JMP:
		in.flow = jumpsIndirectly
	case direct:
		in.flow = branches
	case op == x86asm.PUSH || op == x86asm.PUSHFQ:
		in.grows, in.stores = 8, calleeSavedX86[first]
	case op == x86asm.POP || op == x86asm.POPFQ:
		in.grows, in.loads = -8, calleeSavedX86[first]
	case op == x86asm.MOV && first == x86asm.RBP && inst.Args[1] == x86asm.RSP:
		in.links = true
	case first != x86asm.RSP || op == x86asm.CMP || op == x86asm.TEST:
	case op == x86asm.SUB && constant:
		in.grows = int64(amount)
	case op == x86asm.ADD && constant:
		in.grows = -int64(amount)
	default:
		in.loses = true
	}
	return in
}

// releasedX86 looks for a pop or an addition to the stack pointer. Code cannot be decoded backwards, so it is a guess.
func releasedX86(t *Table, pc uint64) bool {
	const pop, popRBP = 0x58, 0x5d // the first plus the register
	var code [7]byte
	t.read(code[:], pc-uint64(len(code)))
	if row, _ := t.built(pc); row.CFA.Reg == rbp {
		return code[6] == popRBP
	}
	return code[6]&^7 == pop || bytes.HasPrefix(code[3:], []byte{0x48, 0x83, 0xc4}) || bytes.HasPrefix(code[:], []byte{0x48, 0x81, 0xc4})
}
