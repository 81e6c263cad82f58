package amd64

import (
	"encoding/binary"

	"xtop/engine/internal/emit"
)

type reg uint8

const (
	rax reg = iota
	rcx
	rdx
	rbx
	rsp
	rbp
	rsi
	rdi
	r8
	r9
	r10
	r11
	r12
	r13
	r14
	r15
)

// An operand is what a ModRM byte addresses: a register, or the memory at an offset from one.
type operand struct {
	base   reg
	memory bool
	offset int32
}

func direct(r reg) operand               { return operand{base: r} }
func mem(base reg, offset int32) operand { return operand{base, true, offset} }

// An opcode has one byte, or two of which the first is 0x0f.
type opcode uint16

// The opcodes with a ModRM byte. Where an operation has both directions, opX writes the operand and opXFrom the register.
const (
	opAdd, opOr, opAnd, opSub, opXor, opCmp opcode = 0x01, 0x09, 0x21, 0x29, 0x31, 0x39
	opSubFrom, opCmpFrom                    opcode = 0x2b, 0x3b
	opTest, opXchg, opXadd, opCmpxchg       opcode = 0x85, 0x87, 0x0fc1, 0x0fb1
	opMov8, opMov, opMovFrom, opLea         opcode = 0x88, 0x89, 0x8b, 0x8d
	opMovImm8, opMovImm                     opcode = 0xc6, 0xc7
	opMovzx8, opMovzx16                     opcode = 0x0fb6, 0x0fb7
	opMovsx8, opMovsx16, opMovsx32          opcode = 0x0fbe, 0x0fbf, 0x63
	opImul, opImulImm8, opImulImm           opcode = 0x0faf, 0x6b, 0x69

	// In these the register field selects the operation.
	groupImm8, groupImm, groupShiftImm, groupShiftCL, groupUnary opcode = 0x83, 0x81, 0xc1, 0xd3, 0xf7
	groupIndirect                                                opcode = 0xff

	extShl, extShr, extSar           reg = 4, 5, 7
	extTest, extNeg, extDiv, extIdiv reg = 0, 3, 6, 7
	extCall                          reg = 2
)

const (
	prefixLock, prefix16, rex, rexW = 0xf0, 0x66, 0x40, 0x48
	codeRet, codeCdq                = 0xc3, 0x99
)

// A condition is the low half of the opcode of a conditional jump.
type condition byte

const (
	below, aboveEqual, equal, notEqual, belowEqual, above condition = 2, 3, 4, 5, 6, 7
	less, greaterEqual, lessEqual, greater                condition = 12, 13, 14, 15
	always                                                condition = 16
)

type assembler struct{ emit.Unit }

func fits8(n int64) bool { return n == int64(int8(n)) }

func appendInt32(code []byte, n int) []byte { return binary.LittleEndian.AppendUint32(code, uint32(n)) }

// immediate appends the low size bytes of n.
func (a *assembler) immediate(size uint8, n int64) {
	for i := range size {
		a.Bytes(byte(n >> (8 * i)))
	}
}

// prefix appends the prefixes for an operand size and two registers.
func (a *assembler) prefix(size uint8, r, base reg, needsREX bool) {
	if size == 2 {
		a.Bytes(prefix16)
	}
	prefix := rex | byte(r>>3)<<2 | byte(base>>3)
	if size == 8 {
		prefix |= rexW
	}
	if prefix != rex || needsREX {
		a.Bytes(prefix)
	}
}

// op appends an instruction with a ModRM byte.
func (a *assembler) op(size uint8, code opcode, r reg, o operand) {
	// Without a REX prefix, byte registers 4 to 7 are ah to bh.
	a.prefix(size, r, o.base, code == opMov8 && r >= rsp || code == opMovsx8 && !o.memory && o.base >= rsp)
	if code > 0xff {
		a.Bytes(byte(code >> 8))
	}
	var mode, offsetSize byte
	switch {
	case !o.memory:
		mode = 3
	case o.offset == 0 && o.base&7 != rbp:
	case fits8(int64(o.offset)):
		mode, offsetSize = 1, 1
	default:
		mode, offsetSize = 2, 4
	}
	a.Bytes(byte(code), mode<<6|byte(r&7)<<3|byte(o.base&7))
	if o.memory && o.base&7 == rsp {
		a.Bytes(0x24) // a SIB byte with no index
	}
	a.immediate(offsetSize, int64(o.offset))
}

// opImm appends one of opAdd to opCmp with an immediate.
func (a *assembler) opImm(size uint8, code opcode, o operand, n int64) {
	if fits8(n) {
		a.op(size, groupImm8, reg(code>>3), o)
		a.immediate(1, n)
	} else {
		a.op(size, groupImm, reg(code>>3), o)
		a.immediate(4, n)
	}
}

func (a *assembler) testImm(size uint8, r reg, n int64) {
	a.op(size, groupUnary, extTest, direct(r))
	a.immediate(4, n)
}

func (a *assembler) shiftImm(size uint8, ext, r reg, count byte) {
	a.op(size, groupShiftImm, ext, direct(r))
	a.Bytes(count)
}

// mov copies a register, and so clears the high half if size is 4.
func (a *assembler) mov(size uint8, dst, src reg) {
	if size != 8 || dst != src {
		a.op(size, opMov, src, direct(dst))
	}
}

// movImm loads a constant in the fewest bytes. It may change the flags.
func (a *assembler) movImm(size uint8, dst reg, n int64) {
	switch {
	case n == 0:
		a.op(4, opXor, dst, direct(dst))
	case size == 4 || n == int64(uint32(n)):
		a.inOpcode(4, dst, 0xb8)
		a.immediate(4, n)
	case n == int64(int32(n)):
		a.storeImm(8, direct(dst), n)
	default:
		a.inOpcode(8, dst, 0xb8)
		a.immediate(8, n)
	}
}

func (a *assembler) storeImm(size uint8, o operand, n int64) {
	if size == 1 {
		a.op(size, opMovImm8, 0, o)
	} else {
		a.op(size, opMovImm, 0, o)
	}
	a.immediate(min(size, 4), n)
}

// inOpcode appends an instruction whose register is in the last byte of its opcode.
func (a *assembler) inOpcode(size uint8, r reg, code ...byte) {
	a.prefix(size, 0, r, false)
	code[len(code)-1] |= byte(r & 7)
	a.Bytes(code...)
}

func (a *assembler) push(r reg)              { a.inOpcode(4, r, 0x50) }
func (a *assembler) pop(r reg)               { a.inOpcode(4, r, 0x58) }
func (a *assembler) bswap(size uint8, r reg) { a.inOpcode(size, r, 0x0f, 0xc8) }
func (a *assembler) lea(dst reg, o operand)  { a.op(8, opLea, dst, o) }

func (a *assembler) jump(when condition, to emit.Label) {
	a.Refer(to, func(code []byte, distance int, far bool) ([]byte, bool) {
		switch {
		case far && when == always:
			return appendInt32(append(code, 0xe9), distance-5), true
		case far:
			return appendInt32(append(code, 0x0f, 0x80|byte(when)), distance-6), true
		case when == always:
			return append(code, 0xeb, byte(distance-2)), fits8(int64(distance - 2))
		}
		return append(code, 0x70|byte(when), byte(distance-2)), fits8(int64(distance - 2))
	})
}

// relative appends an instruction that ends with the 32-bit distance from its end to a label.
func (a *assembler) relative(to emit.Label, start ...byte) {
	a.Refer(to, func(code []byte, distance int, _ bool) ([]byte, bool) {
		return appendInt32(append(code, start...), distance-len(start)-4), true
	})
}

func (a *assembler) call(to emit.Label)          { a.relative(to, 0xe8) }
func (a *assembler) callThrough(slot emit.Label) { a.relative(slot, 0xff, 0x15) }

// opLabel appends a 64-bit instruction whose operand is the memory at a label.
func (a *assembler) opLabel(code opcode, r reg, label emit.Label) {
	a.relative(label, fromRIP(code, r)...)
}

// fromRIP returns such an instruction but for its distance.
func fromRIP(code opcode, r reg) []byte {
	return []byte{rexW | byte(r>>3)<<2, byte(code), byte(r&7)<<3 | 5}
}
