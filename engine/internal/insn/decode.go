package insn

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A slot is the encoded form: an opcode, two registers of four bits, an offset and an immediate.
type slot struct {
	code     byte
	dst, src Reg
	off      int16
	imm      int32
}

// The parts of an opcode. Above the class, arithmetic and jumps have a source bit and an operation,
// and loads and stores a size and a mode.
const (
	classLD, classLDX, classST, classSTX       = 0, 1, 2, 3
	classALU, classJMP, classJMP32, classALU64 = 4, 5, 6, 7
	classMask, sourceBit                       = 0x07, 0x08
	modeMem, modeMemSX, modeAtomic, modeMask   = 0x60, 0x80, 0xc0, 0xe0

	codeConst, codeSwap, codeToLittle, codeToBig            = 0x18, 0xd7, 0xd4, 0xdc
	codeGoto, codeLongGoto, codeCall, codeCallReg, codeExit = 0x05, 0x06, 0x85, 0x8d, 0x95
)

var (
	aluOps    = [16]Op{Add, Sub, Mul, Div, Or, And, Lsh, Rsh, Neg, Mod, Xor, Mov, Arsh}
	branchOps = [16]Op{1: JEq, JGt, JGe, JSet, JNe, JSGt, JSGe, 0xa: JLt, JLe, JSLt, JSLe}
	atomicOps = map[int32]Op{0x00: AtomicAdd, 0x40: AtomicOr, 0x50: AtomicAnd, 0xa0: AtomicXor, 0xe0: AtomicXchg, 0xf0: AtomicCmpXchg}
	sizes     = [4]uint8{4, 2, 1, 8}
)

// Decode returns the program that code encodes, which has passed Check.
func Decode(code []byte) (Program, error) {
	switch {
	case len(code)%SlotSize != 0:
		return nil, fmt.Errorf("the program has %d bytes, and an instruction takes %d", len(code), SlotSize)
	case len(code) > MaxSlots*SlotSize:
		return nil, fmt.Errorf("the program has more than %d instructions", MaxSlots)
	}
	p := make(Program, len(code)/SlotSize)
	for at := 0; at < len(p); at++ {
		rest := code[at*SlotSize:]
		in, err := decode(rest)
		if err != nil {
			return nil, &Error{At: at, Reason: fmt.Sprintf("% x: %v", rest[:SlotSize], err)}
		}
		p[at] = in
		if in.Op == Const {
			at++
		}
	}
	if err := p.Check(); err != nil {
		return nil, err
	}
	return p, nil
}

func readSlot(b []byte) slot {
	return slot{b[0], Reg(b[1] & 0xf), Reg(b[1] >> 4), int16(binary.LittleEndian.Uint16(b[2:])), int32(binary.LittleEndian.Uint32(b[4:]))}
}

func decode(code []byte) (Instruction, error) {
	s := readSlot(code)
	if s.dst > R10 || s.src > R10 {
		return Instruction{}, fmt.Errorf("there is no register r%d", max(s.dst, s.src))
	}
	var in Instruction
	var ok bool
	switch s.code & classMask {
	case classALU, classALU64:
		in, ok = s.alu()
	case classJMP, classJMP32:
		in, ok = s.jump()
	case classLD:
		return s.constant(code[SlotSize:])
	default:
		in, ok = s.access()
	}
	if !ok {
		return Instruction{}, errUnknown
	}
	return in, nil
}

var errUnknown = errors.New("not an instruction of RFC 9669")

// binary decodes the width and the two operands, and reports whether the field of the other kind of operand is zero.
func (s slot) binary(op Op) (Instruction, bool) {
	in := Instruction{Op: op, Dst: s.dst, Src: s.src, HasSrc: s.code&sourceBit != 0, Size: 8, Imm: int64(s.imm)}
	if class := s.code & classMask; class == classALU || class == classJMP32 {
		in.Size = 4
	}
	return in, op != Filler && (in.HasSrc && s.imm == 0 || !in.HasSrc && s.src == 0)
}

func (s slot) alu() (Instruction, bool) {
	if s.code == codeSwap || s.code == codeToBig || s.code == codeToLittle {
		in := Instruction{Op: Swap, Dst: s.dst, Size: uint8(s.imm / 8)}
		if s.code == codeToLittle {
			in.Op = Truncate
		}
		return in, s.src == 0 && s.off == 0 && (s.imm == 16 || s.imm == 32 || s.imm == 64)
	}
	in, ok := s.binary(aluOps[s.code>>4])
	switch {
	case in.Op == Div && s.off == 1:
		in.Op = SDiv
	case in.Op == Mod && s.off == 1:
		in.Op = SMod
	case in.Op == Mov && in.HasSrc && (s.off == 8 || s.off == 16 || s.off == 32 && in.Size == 8):
		in.Op, in.Imm = MovSX, int64(s.off/8)
	case s.off != 0, in.Op == Neg && (in.HasSrc || s.imm != 0):
		ok = false
	}
	return in, ok
}

func (s slot) jump() (Instruction, bool) {
	switch s {
	case slot{code: codeGoto, off: s.off}:
		return Instruction{Op: Goto, Off: int32(s.off)}, true
	case slot{code: codeLongGoto, imm: s.imm}:
		return Instruction{Op: Goto, Off: s.imm}, true
	case slot{code: codeCall, imm: s.imm}:
		return Instruction{Op: CallHelper, Imm: int64(s.imm)}, true
	case slot{code: codeCall, src: 1, imm: s.imm}:
		return Instruction{Op: Call, Off: s.imm}, true
	case slot{code: codeCall, src: 2, imm: s.imm}:
		return Instruction{Op: CallKfunc, Imm: int64(s.imm)}, true
	case slot{code: codeCallReg, dst: s.dst}:
		return Instruction{Op: CallReg, Dst: s.dst}, true
	case slot{code: codeExit}:
		return Instruction{Op: Exit}, true
	}
	in, ok := s.binary(branchOps[s.code>>4])
	in.Off = int32(s.off)
	return in, ok
}

func (s slot) constant(rest []byte) (Instruction, error) {
	if s.code != codeConst || s.off != 0 || Ref(s.src) > RefMapIndexValue {
		return Instruction{}, errUnknown
	}
	if len(rest) == 0 || binary.LittleEndian.Uint32(rest) != 0 {
		return Instruction{}, errors.New("the second half of this 64-bit constant is missing")
	}
	in := Instruction{Op: Const, Dst: s.dst, Size: 8, Ref: Ref(s.src)}
	if in.Ref == RefFunc {
		in.Off = s.imm
	} else {
		in.Imm = int64(readSlot(rest).imm)<<32 | int64(uint32(s.imm))
	}
	return in, nil
}

func (s slot) access() (Instruction, bool) {
	in := Instruction{Dst: s.dst, Src: s.src, HasSrc: true, Size: sizes[s.code>>3&3], Off: int32(s.off)}
	switch s.code & (modeMask | classMask) {
	case modeMem | classLDX:
		in.Op = Load
		return in, s.imm == 0
	case modeMemSX | classLDX:
		in.Op = LoadSX
		return in, s.imm == 0 && in.Size < 8
	case modeMem | classSTX:
		in.Op = Store
		return in, s.imm == 0
	case modeMem | classST:
		in.Op, in.HasSrc, in.Imm = Store, false, int64(s.imm)
		return in, s.src == 0
	case modeAtomic | classSTX:
		in.Op, in.Fetch = atomicOps[s.imm&^1], s.imm&1 != 0
		return in, in.Op != Filler && in.Size >= 4 && (in.Fetch || in.Op < AtomicXchg)
	}
	return in, false
}
