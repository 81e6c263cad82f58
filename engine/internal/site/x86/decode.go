// Package x86 decodes as much of an x86-64 instruction as moving it takes: its length, where it leads, and how it
// addresses memory. Lengths follow from the opcode maps alone, so they hold for SSE, VEX, XOP and EVEX instructions
// that have no name here. Encodings with other rules (APX, 16-bit branches) are refused.
package x86

import "encoding/binary"

// MaxLen is the length of the longest instruction.
const MaxLen = 15

// Flow says what runs after an instruction.
type Flow uint8

// The kinds of flow.
const (
	Next         Flow = iota
	Branch            // the target or the next instruction
	Jump              // the target
	Call              // the target, and then the next instruction
	JumpIndirect      // an address in a register or in memory
	CallIndirect
	Return
	Syscall
	Trap // a signal handler, or code that cannot be known
)

// A Reg is a general register's number, or one of the two values below.
type Reg uint8

// Registers with a special part.
const (
	AX   Reg = 0
	SP   Reg = 4
	R14  Reg = 14
	IP   Reg = 16
	None Reg = 17
)

// Opcode maps, in the high byte of Inst.Op.
const (
	map0F     = 0x100
	map0F38   = 0x200
	map0F3A   = 0x300
	mapVector = 0x400 // any VEX, XOP or EVEX instruction
)

// An Inst is a decoded instruction.
type Inst struct {
	Imm  int64 // sign-extended; for a direct branch, the distance from the instruction's end
	Disp int32
	Op   uint16
	Len  uint8
	Flow Flow
	// Reg and RM are the operands of the ModRM byte. RM is None if that operand is memory, at Base+Index*Scale+Disp.
	Reg, RM, Base, Index Reg
	Scale                uint8
	Memory               bool
	// Pinned marks an instruction that means something else at another address, and cannot be rewritten.
	Pinned bool

	modRM  uint8 // its offset
	rex    uint8
	repeat bool
}

// What follows each opcode:
//
//	.  nothing             m  ModRM              b  imm8            B  ModRM, imm8
//	w  imm16               z  imm16 or imm32     Z  ModRM, z        v  imm16, imm32 or imm64
//	a  an address          e  imm16, imm8        j  rel8            J  rel32
//	t  ModRM, imm8 if it is TEST                 T  ModRM, z if it is TEST
//	r  ModRM that names registers whatever its mode                 x  not an instruction
const (
	oneByte = "" +
		"mmmmbzxxmmmmbzxx" + "mmmmbzxxmmmmbzxx" + "mmmmbzxxmmmmbzxx" + "mmmmbzxxmmmmbzxx" +
		"xxxxxxxxxxxxxxxx" + "................" + "xxxmxxxxzZbB...." + "jjjjjjjjjjjjjjjj" +
		"BZxBmmmmmmmmmmmm" + "..........x....." + "aaaa....bz......" + "bbbbbbbbvvvvvvvv" +
		"BBw.xxBZe.w..bx." + "mmmmxxx.mmmmmmmm" + "jjjjbbbbJJxj...." + "x.xx..tT......mm"
	twoByte = "" +
		"mmmmx.....x.xm.B" + "mmmmmmmmmmmmmmmm" + "rrrrxxxxmmmmmmmm" + "......x.xxxxxxxx" +
		"mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "BBBBmmm.mmxxmmmm" +
		"JJJJJJJJJJJJJJJJ" + "mmmmmmmmmmmmmmmm" + "...mBmmm...mBmmm" + "mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm"
)

// A decoder reads from a copy that is longer than any instruction can claim to be, so it checks the length once.
type decoder struct {
	Inst
	code                 [2*MaxLen + 8]byte
	pos                  int
	operand16, address32 bool
	repeatNot            bool
}

func (d *decoder) byte() byte {
	d.pos++
	return d.code[d.pos-1]
}

func (d *decoder) signed(size int) int64 {
	shift := 64 - 8*size
	value := int64(binary.LittleEndian.Uint64(d.code[d.pos:])<<shift) >> shift
	d.pos += size
	return value
}

// Decode decodes the instruction at the start of code.
func Decode(code []byte) (Inst, bool) {
	d := decoder{Inst: Inst{Reg: None, RM: None, Base: None, Index: None}}
	available := copy(d.code[:MaxLen], code)
	d.prefixes()
	if !d.operands(d.opcode()) || d.pos > available {
		return Inst{}, false
	}
	d.Len = uint8(d.pos)
	d.classify()
	return d.Inst, true
}

func (d *decoder) prefixes() {
	for ; ; d.pos++ {
		b := d.code[d.pos]
		switch b {
		case 0x66:
			d.operand16 = true
		case 0x67:
			d.address32 = true
		case 0xf2:
			d.repeatNot = true
		case 0xf3:
			d.repeat = true
		case 0xf0, 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65:
		default:
			if b&0xf0 != 0x40 {
				return
			}
			d.rex = b
			continue
		}
		d.rex = 0 // it counts only right before the opcode
	}
}

// opcode reads the opcode and returns the letter for what follows it.
func (d *decoder) opcode() byte {
	b := d.byte()
	switch {
	case b == 0xc5:
		d.pos++
		return d.vector(1)
	case b == 0xc4, b == 0x8f && d.code[d.pos]&0x1f >= 8:
		d.rex = ^d.code[d.pos] >> 5
		table := d.code[d.pos] & 0x1f
		if d.pos += 2; b == 0xc4 && table > 3 {
			return 'x'
		}
		return d.vector(table)
	case b == 0x62:
		d.rex = ^d.code[d.pos] >> 5
		table := d.code[d.pos] & 0x07
		d.pos += 3
		return d.vector(table)
	case b != 0x0f:
		d.Op = uint16(b)
		return oneByte[b]
	}
	switch b = d.byte(); {
	case b == 0x38:
		d.Op = map0F38 | uint16(d.byte())
		return 'm'
	case b == 0x3a:
		d.Op = map0F3A | uint16(d.byte())
		return 'B'
	case b == 0x78 && (d.operand16 || d.repeatNot): // AMD's extrq and insertq have two immediates
		d.Op = map0F | uint16(b)
		return 'W'
	}
	d.Op = map0F | uint16(b)
	return twoByte[b]
}

func (d *decoder) vector(table byte) byte {
	b := d.byte()
	d.Op = mapVector | uint16(b)
	switch table {
	case 1:
		if b == 0x77 { // vzeroupper
			return '.'
		}
		if twoByte[b] == 'B' {
			return 'B'
		}
		return 'm'
	case 2, 5, 6, 9:
		return 'm'
	case 3, 8:
		return 'B'
	case 10:
		return 'D'
	}
	return 'x'
}

func (d *decoder) operands(form byte) bool {
	wide := d.rex&8 != 0
	z := 4
	if d.operand16 && !wide {
		z = 2
	}
	switch form {
	case 'm', 'B', 'W', 'D', 'Z', 't', 'T':
		d.readModRM()
	}
	size := 0
	switch form {
	case 'x':
		return false
	case 'r':
		d.pos++
	case 'b', 'B':
		size = 1
	case 'w', 'W':
		size = 2
	case 'e':
		size = 3
	case 'D':
		size = 4
	case 'z', 'Z':
		size = z
	case 'v':
		if size = z; wide {
			size = 8
		}
	case 'a':
		if size, d.Memory = 8, true; d.address32 {
			size = 4
		}
	case 't', 'T':
		if d.Reg&7 < 2 {
			if size = 1; form == 'T' {
				size = z
			}
		}
	case 'j', 'J':
		if z == 2 {
			return false // Intel and AMD disagree on what it means
		}
		if size = 1; form == 'J' {
			size = 4
		}
	}
	if size > 0 {
		d.Imm = d.signed(size)
	}
	return true
}

func (d *decoder) readModRM() {
	d.modRM = uint8(d.pos)
	b := d.byte()
	mode, rm := b>>6, b&7
	d.Reg = Reg(b>>3&7 | d.rex&4<<1)
	if mode == 3 {
		d.RM = Reg(rm | d.rex&1<<3)
		return
	}
	d.Memory = true
	indexed := rm == 4
	if indexed {
		sib := d.byte()
		if index := Reg(sib>>3&7 | d.rex&2<<2); index != SP {
			d.Index, d.Scale = index, 1<<(sib>>6)
		}
		rm = sib & 7
	}
	d.Base = Reg(rm | d.rex&1<<3)
	switch {
	case mode == 1:
		d.Disp = int32(d.signed(1))
	case mode == 2:
		d.Disp = int32(d.signed(4))
	case rm == 5:
		if d.Base, d.Disp = IP, int32(d.signed(4)); indexed {
			d.Base = None
		}
	}
}

func (d *decoder) classify() {
	d.Pinned = d.Base == IP && d.address32
	switch op := d.Op; {
	case op&0xfff0 == 0x70, op&0xfff0 == map0F|0x80, op&0xfffc == 0xe0:
		d.Flow = Branch
	case op == 0xc7 && d.RM != None && d.Reg&7 == 7: // xbegin: an abort goes to its target
		d.Flow, d.Pinned = Branch, true
	case op == 0xe9, op == 0xeb:
		d.Flow = Jump
	case op == 0xe8:
		d.Flow = Call
	case op == 0xff && d.Reg&7 == 2:
		// A call is moved as a push and a jump, and the push would change an operand that uses the stack pointer.
		d.Flow, d.Pinned = CallIndirect, d.Pinned || d.Base == SP || d.RM == SP
	case op == 0xff && d.Reg&7 == 4:
		d.Flow = JumpIndirect
	case op == 0xc2, op == 0xc3:
		d.Flow = Return
	case op == map0F|0x05:
		d.Flow, d.Pinned = Syscall, true
	case op == 0xcd, op == map0F|0x34, op == 0xff && d.Reg&7 == 3: // int, sysenter and a far call come back
		d.Flow, d.Pinned = Syscall, true
	case op == 0xcc, op == 0xf1, op == 0xf4, op == 0xca, op == 0xcb, op == 0xcf, op == 0xff && d.Reg&7 == 5,
		op == map0F|0x0b, op == map0F|0xb9, op == map0F|0xff:
		d.Flow, d.Pinned = Trap, true
	}
}
