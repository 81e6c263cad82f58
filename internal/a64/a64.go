// Package a64 takes apart the arm64 instructions that unwinders and hooks must understand, and makes a few.
// Whatever it does not know is an instruction that goes on to the next.
package a64

import "encoding/binary"

// Size is that of every instruction.
const Size = 4

// An Inst is an instruction.
type Inst uint32

// Instructions with no operands.
const (
	Nop     Inst = 0xd503201f
	Syscall Inst = 0xd4000001 // svc #0
)

// A Reg is a general register's number.
type Reg uint8

// The registers with a role. In most instructions, but not in AddsImmediate and as an Access's base, SP means zero.
const (
	CallNumber Reg = 8
	FP         Reg = 29
	LR         Reg = 30
	SP         Reg = 31
	None       Reg = 32
)

// At returns the instruction that starts code, or 0, which is undefined, if that is too short.
func At(code []byte) Inst {
	if len(code) < Size {
		return 0
	}
	return Inst(binary.LittleEndian.Uint32(code))
}

// Append adds instructions to code.
func Append(code []byte, insts ...Inst) []byte {
	for _, in := range insts {
		code = binary.LittleEndian.AppendUint32(code, uint32(in))
	}
	return code
}

func (in Inst) reg(at int) Reg { return Reg(in >> at & 31) }

func (in Inst) signed(at, bits int) int64 { return int64(in) << (64 - at - bits) >> (64 - bits) }

// A Flow says where a thread goes after an instruction.
type Flow uint8

// The flows. The first three that leave have a Target, and the next three go Through a register.
const (
	Next Flow = iota
	Branch
	Jump
	Call
	JumpIndirect
	CallIndirect
	Return
	Trap
)

// Flow includes the forms that authenticate their pointer.
func (in Inst) Flow() Flow {
	switch {
	case in>>26 == 0x05:
		return Jump
	case in>>26 == 0x25:
		return Call
	case in>>24 == 0x54, in>>26&0x1f == 0x0d: // b.cond; cbz, cbnz, tbz and tbnz
		return Branch
	case in&0xfe9f0000 == 0xd61f0000:
		return [...]Flow{JumpIndirect, CallIndirect, Return, Trap}[in>>21&3]
	case in>>16 == 0, in>>21 == 0x6a1, in>>21 == 0x6a2: // udf, brk and hlt
		return Trap
	}
	return Next
}

// Calls reports whether the instruction sets the link register to its end.
func (in Inst) Calls() bool { return in.Flow() == Call || in.Flow() == CallIndirect }

// Continues reports whether the next instruction can run after this one.
func (in Inst) Continues() bool { return in.Flow() == Next || in.Flow() == Branch || in.Calls() }

// Through returns the register of an indirect jump or call.
func (in Inst) Through() Reg { return in.reg(5) }

// distance says which bits of a direct branch hold its distance.
func (in Inst) distance() (at, bits int) {
	switch {
	case in.Flow() != Branch:
		return 0, 26
	case in>>25&0x3f == 0x1b:
		return 5, 14
	}
	return 5, 19
}

// Target returns where a direct branch, jump or call at pc leads.
func (in Inst) Target(pc uint64) (uint64, bool) {
	flow := in.Flow()
	return pc + uint64(in.signed(in.distance())*Size), flow == Branch || flow == Jump || flow == Call
}

// Aimed returns a direct branch that leads from pc to another address, if it reaches so far.
func (in Inst) Aimed(pc, to uint64) (Inst, bool) {
	at, bits := in.distance()
	mask := Inst(1<<bits-1) << at
	aimed := in&^mask | Inst((to-pc)/Size)<<at&mask
	got, _ := aimed.Target(pc)
	return aimed, got == to
}

// JumpTo returns a jump from pc, if it reaches.
func JumpTo(pc, to uint64) (Inst, bool) { return Inst(0x14000000).Aimed(pc, to) }

// JumpThrough returns a jump to the address in a register.
func JumpThrough(r Reg) Inst { return 0xd61f0000 | Inst(r)<<5 }

// CallThrough returns a call of the address in a register.
func CallThrough(r Reg) Inst { return 0xd63f0000 | Inst(r)<<5 }

// Address returns the register that an adr or adrp at pc sets, and its value.
func (in Inst) Address(pc uint64) (r Reg, addr uint64, ok bool) {
	offset := uint64(in.signed(5, 19)<<2) | uint64(in>>29&3)
	if in>>31 == 1 {
		pc, offset = pc&^0xfff, offset<<12
	}
	return in.reg(0), pc + offset, in>>24&0x1f == 0x10
}

// LoadAddress returns the two instructions at pc that set r to an address, if that is within 4 GB.
func LoadAddress(r Reg, pc, addr uint64) ([]Inst, bool) {
	pages := Inst(addr>>12 - pc>>12)
	page := 0x90000000 | pages&3<<29 | pages>>2&0x7ffff<<5 | Inst(r)
	_, got, _ := page.Address(pc)
	return []Inst{page, 0x91000000 | Inst(addr&0xfff)<<10 | Inst(r)<<5 | Inst(r)}, got == addr&^0xfff
}

// Literal returns the memory that a load at pc reads, if that is relative to the instruction, and else a size of 0.
func (in Inst) Literal(pc uint64) (addr, size uint64) {
	if in&0x3b000000 != 0x18000000 {
		return 0, 0
	}
	return pc + uint64(in.signed(5, 19)*Size), [2][4]uint64{{4, 8, 4, 4}, {4, 8, 16, 4}}[in>>26&1][in>>30]
}

// LoadFromOwnRegister turns the load of a literal into one from the address in the register that it loads.
func (in Inst) LoadFromOwnRegister() (Inst, bool) {
	r := in & 31
	return [4]Inst{0xb9400000, 0xf9400000, 0xb9800000}[in>>30] | r<<5 | r, in&0x3f000000 == 0x18000000 && in>>30 != 3 && Reg(r) != SP
}

// AddsRegister reports whether the instruction is a 64-bit sum of two registers.
func (in Inst) AddsRegister() bool { return in>>24 == 0x8b }

// WritesGeneral reports whether the instruction is known to set the general register in its lowest five bits.
func (in Inst) WritesGeneral() bool {
	const compare, moveToGeneral, laneToGeneral = 0x1a400000, 0x1e200000, 0x0e002c00
	switch {
	case in&0x1fe00000 == compare:
		return false
	case in&0x1c000000 == 0x10000000, in&0x0e000000 == 0x0a000000, in>>20 == 0xd53: // arithmetic, and mrs
		return true
	case in&0x3a000000 == 0x38000000: // loads, but not prfm
		return in>>26&1 == 0 && (in>>22&3 != 0 && in>>22 != 0x3e6 && in>>22 != 0x3e2 || in&0x01200c00 == 0x00200000)
	case in.TouchesMemory():
		return in>>26&1 == 0 && (in>>22&1 == 1 || in&0xbf000000 == 0x18000000)
	}
	return in&0x7f20fc00 == moveToGeneral && (in>>17&3 == 0 || in>>17&3 == 2 || in>>16&7 == 6) || in&0xbfe0ec00 == laneToGeneral
}

// AddsImmediate decodes a 64-bit addition or subtraction of a constant, which is also how SP is copied.
func (in Inst) AddsImmediate() (to, from Reg, amount int64, ok bool) {
	amount = int64(in>>10&0xfff) << (12 * (in >> 22 & 1))
	if in>>30&1 == 1 {
		amount = -amount
	}
	return in.reg(0), in.reg(5), amount, in&0xbf800000 == 0x91000000
}

// SetsStackPointer reports whether the instruction computes a new SP.
func (in Inst) SetsStackPointer() bool {
	const immediate, extended, logical, vectors = 0x91000000, 0x8b200000, 0x92000000, 0x04205000
	return in.reg(0) == SP && (in&0xbf800000 == immediate || in&0xbfe00000 == extended || in&0xff800000 == logical || in&0xffa0f000 == vectors)
}

// Constant decodes the move of a number below 65,536.
func (in Inst) Constant() (to Reg, value int, ok bool) {
	return in.reg(0), int(in >> 5 & 0xffff), in&0x7fe00000 == 0x52800000
}

// An Access is a load or store at a constant offset from a register.
type Access struct {
	Load    bool
	Regs    [2]Reg // None unless all 64 bits of a general register move
	Base    Reg
	Offset  int64 // from the base as it was before
	Advance int64 // what is added to the base
}

// Access decodes the forms that compilers use on the stack. The Offset of others than 64-bit ones may be wrong.
func (in Inst) Access() (a Access, ok bool) {
	const after, before = 1, 3
	a = Access{Load: in>>22&1 == 1, Regs: [2]Reg{None, None}, Base: in.reg(5)}
	vector, size := in>>26&1 == 1, in>>30
	var mode Inst
	switch {
	case in&0x3a000000 == 0x28000000:
		scale := 2 + size>>1
		if vector {
			scale = 2 + size
		} else if size == 2 {
			a.Regs = [2]Reg{in.reg(0), in.reg(10)}
		}
		mode, a.Offset = in>>23&3, in.signed(15, 7)<<scale
	case in&0x3b000000 == 0x39000000:
		a.Offset = int64(in>>10&0xfff) << size
	case in&0x3b200000 == 0x38000000:
		mode, a.Offset = in>>10&3, in.signed(12, 9)
	default:
		return a, false
	}
	if in&0xfe800000 == 0xf8000000 {
		a.Regs[0] = in.reg(0)
	}
	switch mode {
	case after:
		a.Offset, a.Advance = 0, a.Offset
	case before:
		a.Advance = a.Offset
	}
	return a, true
}

// TouchesMemory reports whether the instruction is a load or a store.
func (in Inst) TouchesMemory() bool { return in&0x0a000000 == 0x08000000 }

// MayWrite errs on the side of saying that the instruction changes a register.
func (in Inst) MayWrite(r Reg) bool {
	a, plain := in.Access()
	switch {
	case in.Calls():
		return true
	case in.Flow() != Next:
		return false
	case in == Syscall:
		return r == 0
	case plain && a.Advance == 0 && in&0x3a000000 != 0x28000000:
		return in>>22&3 != 0 && in.reg(0) == r
	case in.TouchesMemory():
		return in.reg(0) == r || in.reg(5) == r || in.reg(10) == r || !plain && in.reg(16) == r
	}
	return in.reg(0) == r
}

// Exclusive reports whether the instruction opens or closes a sequence in which no other store may come.
func (in Inst) Exclusive() (opens, closes bool) {
	exclusive := in&0x3f800000 == 0x08000000 && (in>>21&1 == 0 || in>>31 == 1)
	return exclusive && in>>22&1 == 1, exclusive && in>>22&1 == 0
}

// IsLandingPad reports whether an indirect branch may land here under branch target identification.
func (in Inst) IsLandingPad() bool {
	const bti, paciasp, pacibsp = 0xd503241f, 0xd503233f, 0xd503237f
	return in&^0xc0 == bti || in == paciasp || in == pacibsp
}

// IsScalable reports whether the instruction is one of SVE's.
func (in Inst) IsScalable() bool { return in>>25&0xf == 2 }

// StubSlot returns the pointer that the code at pc jumps through, if that is all it does, as in a PLT.
func StubSlot(code []byte, pc uint64) (uint64, bool) {
	const length, authenticate = 5, 0xd503219f
	if At(code).IsLandingPad() {
		code, pc = code[Size:], pc+Size
	}
	code = append(code[:len(code):len(code)], make([]byte, length*Size)...)
	r, page, isPage := At(code).Address(pc)
	load, isLoad := At(code[Size:]).Access()
	jump := At(code[3*Size:])
	if jump == authenticate {
		jump = At(code[4*Size:])
	}
	return page + uint64(load.Offset), isPage && isLoad && load.Load && load.Base == r && jump.Flow() == JumpIndirect && jump.Through() == load.Regs[0]
}
