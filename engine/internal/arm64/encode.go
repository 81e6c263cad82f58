package arm64

import (
	"encoding/binary"
	"math/bits"

	"xtop/engine/internal/emit"
)

type reg uint32

const (
	// Scratch registers. The assembler puts the constants that fit no instruction in temp.
	temp, temp2, temp3, temp4 reg = 9, 10, 11, 12

	lr reg = 30
	zr reg = 31
	sp reg = 31 // as the base of an access, and when adding an immediate
)

// An opcode is an instruction's 32-bit form with no operands.
type opcode uint32

const (
	opAdd, opSub, opSubs          opcode = 0x0b000000, 0x4b000000, 0x6b000000
	opAnd, opOrr, opEor, opAnds   opcode = 0x0a000000, 0x2a000000, 0x4a000000, 0x6a000000
	opUdiv, opSdiv, opMul, opMsub opcode = 0x1ac00800, 0x1ac00c00, 0x1b007c00, 0x1b008000
	opLsl, opLsr, opAsr           opcode = 0x1ac02000, 0x1ac02400, 0x1ac02800
	opMovn, opMovz, opMovk        opcode = 0x12800000, 0x52800000, 0x72800000
	opSbfm, opUbfm                opcode = 0x13000000, 0x53000000
	opRev16, opRev32, opRev64     opcode = 0x5ac00400, 0x5ac00800, 0x5ac00c00
	opStore, opLoad, opLoadSigned opcode = 0x38000000, 0x38400000, 0x38800000
	opLdxr, opStxr, opStlxr       opcode = 0x085f7c00, 0x08007c00, 0x0800fc00
	opPushPair, opPopPair         opcode = 0xa9bf0000, 0xa8c10000 // moving sp by 16
	opB, opBl, opBcond            opcode = 0x14000000, 0x94000000, 0x54000000
	opCbz, opCbnz                 opcode = 0x34000000, 0x35000000
	opAdr, opLoadLiteral          opcode = 0x10000000, 0x58000000
	opBlr, opRet, opDmbIsh        opcode = 0xd63f0000, 0xd65f03c0, 0xd5033bbf
	opSvc                         opcode = 0xd4000001

	flagSub opcode = 1 << 30 // turns an addition into a subtraction
)

type condition uint32

const (
	eq, ne, hs, lo, hi, ls condition = 0, 1, 2, 3, 8, 9
	ge, lt, gt, le         condition = 10, 11, 12, 13
)

type assembler struct{ emit.Unit }

func appendWords(code []byte, words ...opcode) []byte {
	for _, word := range words {
		code = binary.LittleEndian.AppendUint32(code, uint32(word))
	}
	return code
}

func (a *assembler) word(w opcode) { a.Bytes(byte(w), byte(w>>8), byte(w>>16), byte(w>>24)) }

// with fills in the width, and the three registers that most instructions have in the same places.
func (code opcode) with(size uint8, d, n, m reg) opcode {
	return code | opcode(size/8)<<31 | opcode(m<<16|n<<5|d)
}

// sized sets the number of bytes that an access moves.
func (code opcode) sized(size uint8) opcode { return code | opcode(bits.TrailingZeros8(size))<<30 }

func (a *assembler) op(size uint8, code opcode, d, n, m reg) { a.word(code.with(size, d, n, m)) }

// mov copies a register, and so clears the high half if size is 4.
func (a *assembler) mov(size uint8, d, m reg) {
	if size != 8 || d != m {
		a.op(size, opOrr, d, zr, m)
	}
}

// opImm appends an instruction whose last operand is a constant, as an immediate if it has such a form.
func (a *assembler) opImm(size uint8, code opcode, d, n reg, value int64) {
	if word, ok := immediateForm(size, code, value); ok {
		a.op(size, word, d, n, 0)
	} else {
		a.op(size, code, d, n, a.constant(size, temp, value))
	}
}

func immediateForm(size uint8, code opcode, value int64) (opcode, bool) {
	switch code {
	case opAdd, opSub, opSubs:
		code = code&^opAdd | 0x11000000
		if value < 0 {
			code, value = code^flagSub, -value
		}
		if value&^0xfff == 0 {
			return code | opcode(value)<<10, true
		}
		return code | 1<<22 | opcode(value>>12)<<10, value&^0xfff000 == 0
	case opAnd, opOrr, opEor, opAnds:
		fields, ok := bitmask(size, uint64(value))
		return code&^opAnd | 0x12000000 | fields, ok
	case opLsl, opLsr, opAsr:
		last := 8*size - 1
		count := uint8(value) & last
		switch code {
		case opLsl:
			return bitfield(size, opUbfm, -count&last, last-count), true
		case opLsr:
			return bitfield(size, opUbfm, count, last), true
		}
		return bitfield(size, opSbfm, count, last), true
	}
	return 0, false
}

func bitfield(size uint8, code opcode, rotation, top uint8) opcode {
	return code | opcode(size/8)<<22 | opcode(rotation)<<16 | opcode(top)<<10
}

// bitmask returns the fields of a logical immediate, which is a rotated run of ones that repeats every 2 to 64 bits.
func bitmask(size uint8, value uint64) (fields opcode, ok bool) {
	if size == 4 {
		value = value<<32 | uint64(uint32(value))
	}
	if value == 0 || ^value == 0 {
		return 0, false
	}
	start := bits.TrailingZeros64(value &^ bits.RotateLeft64(value, 1))
	run := bits.RotateLeft64(value, -start)
	ones := bits.TrailingZeros64(^run)
	period := ones + min(bits.TrailingZeros64(run>>ones), 64-ones)
	fields = opcode(period>>6<<22 | -start&(period-1)<<16 | (-2*period|(ones-1))&63<<10)
	return fields, bits.RotateLeft64(value, period) == value
}

// constant returns a register that holds value: zr, or r once it is loaded.
func (a *assembler) constant(size uint8, r reg, value int64) reg {
	if value == 0 {
		return zr
	}
	a.movImm(size, r, value)
	return r
}

// movImm loads a constant 16 bits at a time, over a background of zeros or of ones, whichever leaves less to do.
func (a *assembler) movImm(size uint8, d reg, value int64) {
	if value>>32 == 0 {
		size = 4
	}
	differing := func(background uint16) (halves []int) {
		for i := range int(size / 2) {
			if uint16(value>>(16*i)) != background {
				halves = append(halves, i)
			}
		}
		return halves
	}
	code, background, halves := opMovz, uint16(0), differing(0)
	if fewer := differing(0xffff); len(fewer) < len(halves) {
		code, background, halves = opMovn, 0xffff, fewer
	}
	if word, ok := immediateForm(size, opOrr, value); ok && len(halves) > 1 {
		a.op(size, word, d, zr, 0)
		return
	}
	if len(halves) == 0 {
		halves = []int{0}
	}
	for _, i := range halves {
		a.op(size, code|opcode(i)<<21|opcode(uint16(value>>(16*i))^background)<<5, d, 0, 0)
		code, background = opMovk, 0
	}
}

// access appends opLoad, opLoadSigned or opStore.
func (a *assembler) access(size uint8, code opcode, t, base reg, offset int32) {
	code = code.sized(size).with(0, t, base, 0)
	switch scaled := offset / int32(size); {
	case offset >= 0 && offset%int32(size) == 0 && scaled < 1<<12:
		a.word(code | 1<<24 | opcode(scaled)<<10)
	case offset >= -256 && offset < 256:
		a.word(code | opcode(offset&0x1ff)<<12)
	default:
		a.movImm(8, temp, int64(offset))
		a.word(indexed(code, temp))
	}
}

// indexed makes an access add a register to its base.
func indexed(code opcode, index reg) opcode { return code | 0x206800 | opcode(index)<<16 }

func (a *assembler) push(first, second reg) { a.op(8, opPushPair|opcode(second)<<10, first, sp, 0) }
func (a *assembler) pop(first, second reg)  { a.op(8, opPopPair|opcode(second)<<10, first, sp, 0) }

// displacement returns a distance as a field of so many bits that counts words, and reports whether it fits.
func displacement(distance, width int) (opcode, bool) {
	words := distance >> 2
	return opcode(words) & (1<<width - 1), words >= -1<<(width-1) && words < 1<<(width-1)
}

// jump appends opB or opBl.
func (a *assembler) jump(op opcode, to emit.Label) {
	a.Refer(to, func(code []byte, distance int, _ bool) ([]byte, bool) {
		field, fits := displacement(distance, 26)
		return appendWords(code, op|field), fits
	})
}

// branch appends a conditional branch. Beyond its megabyte, the opposite one skips a jump.
func (a *assembler) branch(op, opposite opcode, to emit.Label) {
	a.Refer(to, func(code []byte, distance int, far bool) ([]byte, bool) {
		if far {
			field, fits := displacement(distance-4, 26)
			return appendWords(code, opposite|2<<5, opB|field), fits
		}
		field, fits := displacement(distance, 19)
		return appendWords(code, op|field<<5), fits
	})
}

func (a *assembler) branchIf(when condition, to emit.Label) {
	a.branch(opBcond|opcode(when), opBcond|opcode(when^1), to)
}

// branchOnZero appends opCbz or opCbnz.
func (a *assembler) branchOnZero(size uint8, op opcode, t reg, to emit.Label) {
	op = op.with(size, t, 0, 0)
	a.branch(op, op^opCbz^opCbnz, to)
}

// opLabel appends opAdr or opLoadLiteral. Beyond their megabyte it adds the distance to the instruction's own address,
// because adrp would tie the code to a place in its page.
func (a *assembler) opLabel(op opcode, d reg, label emit.Label) {
	last := opAdd.with(8, d, d, temp)
	if op == opLoadLiteral {
		last = indexed(opLoad.sized(8).with(0, d, d, 0), temp)
	}
	a.Refer(label, func(code []byte, distance int, far bool) ([]byte, bool) {
		if !far {
			field, fits := displacement(distance, 19)
			return appendWords(code, op|field<<5|opcode(d)), fits
		}
		low := opMovz | opcode(uint16(distance))<<5
		if distance < 0 {
			low = opMovn | opcode(^uint16(distance))<<5
		}
		high := opMovk | 1<<21 | opcode(uint16(distance>>16))<<5
		return appendWords(code, opAdr|opcode(d), low.with(8, temp, 0, 0), high.with(8, temp, 0, 0), last), true
	})
}
