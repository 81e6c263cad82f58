// Package insn decodes and prints the eBPF instructions of RFC 9669, in little-endian encoding.
//
// An instruction takes one slot of eight bytes, and a 64-bit constant two. A Program has an element for every slot,
// so its indexes are the instruction numbers of the kernel, llvm-objdump and BTF line information.
package insn

import "fmt"

// Limits of the machine.
const (
	SlotSize  = 8       // bytes
	MaxSlots  = 1 << 20 // in a program
	StackSize = 512     // bytes below r10, for each call frame
	MaxFrames = 8       // call frames, the first included
)

// A Reg is a register. R0 holds results, R1 to R5 arguments, R6 to R9 survive calls, and R10 is the frame pointer.
type Reg uint8

// The registers.
const (
	R0 Reg = iota
	R1
	R2
	R3
	R4
	R5
	R6
	R7
	R8
	R9
	R10
	NumRegs = 11
)

// An Op is what an instruction does, whatever its width and its kind of operand.
type Op uint8

// The operations. The operand is Src if HasSrc is set, and otherwise Imm.
const (
	Filler Op = iota // the second slot of a Const

	// Dst = Dst op operand, in Size 4 or 8 bytes. A result of 4 bytes is extended with zeros.
	Add
	Sub
	Mul
	Div
	SDiv
	Mod
	SMod
	Or
	And
	Xor
	Lsh
	Rsh
	Arsh
	Neg      // no operand
	Mov      // Dst = operand
	MovSX    // Dst = the low Imm bytes of Src, sign-extended to Size
	Swap     // Dst = its low Size bytes, reversed
	Truncate // Dst = its low Size bytes

	Const  // Dst = Imm, or the address that Ref and Imm name
	Load   // Dst = Size bytes at Src+Off
	LoadSX // the same, sign-extended
	Store  // Size bytes at Dst+Off = operand

	// Size bytes at Dst+Off op= Src. With Fetch the old value goes to Src, or for AtomicCmpXchg to R0.
	AtomicAdd
	AtomicOr
	AtomicAnd
	AtomicXor
	AtomicXchg
	AtomicCmpXchg

	// Skip Off slots if Dst op operand, compared in Size 4 or 8 bytes.
	JEq
	JNe
	JGt
	JGe
	JLt
	JLe
	JSGt
	JSGe
	JSLt
	JSLe
	JSet

	Goto       // skip Off slots
	Call       // the function that is Off slots after the next instruction
	CallHelper // helper number Imm
	CallKfunc  // the kernel function whose BTF id is Imm
	CallReg    // the helper whose number is in Dst, which is an extension of the RFC
	Exit

	// What linked helpers need of the machine. These have no encoding, so no program can hold them.
	Thread     // Dst = the address of the thread's state
	Fence      // orders earlier loads before later accesses, and earlier stores before later stores
	Syscall    // R0 = the system call whose number and six arguments are at R1
	CallNative // R0 = the C function at R3, of R1 and R2
)

// IsALU reports whether o computes Dst from registers and constants.
func (o Op) IsALU() bool { return o >= Add && o <= Truncate }

// IsAtomic reports whether o is an atomic update of memory.
func (o Op) IsAtomic() bool { return o >= AtomicAdd && o <= AtomicCmpXchg }

// IsAccess reports whether o reads or writes memory.
func (o Op) IsAccess() bool { return o >= Load && o <= AtomicCmpXchg }

// IsCall reports whether o sets R0 and leaves R1 to R5 undefined.
func (o Op) IsCall() bool { return o >= Call && o <= CallReg || o == Syscall || o == CallNative }

// IsBranch reports whether o is a conditional jump.
func (o Op) IsBranch() bool { return o >= JEq && o <= JSet }

// A Ref says what a Const loads. The low half of Imm names the object, and the high half is an offset into a map's value.
type Ref uint8

// The kinds of Const, numbered as in the RFC.
const (
	RefNone Ref = iota
	RefMap
	RefMapValue
	RefVariable
	RefFunc // the function at Target
	RefMapIndex
	RefMapIndexValue
	RefConstants // the byte at offset Imm of the constants that are linked after the code; it has no encoding
)

// An Instruction is one decoded slot. The fields that its Op does not use are zero.
type Instruction struct {
	Op       Op
	Dst, Src Reg
	HasSrc   bool
	Size     uint8 // bytes
	Fetch    bool  // always set for AtomicXchg and AtomicCmpXchg
	Ref      Ref
	Off      int32
	Imm      int64 // sign-extended from 32 bits, except in a Const
}

// Target returns the index that the instruction at index at jumps to, calls or takes the address of, if any.
func (in Instruction) Target(at int) (target int, ok bool) {
	if in.Op.IsBranch() || in.Op == Goto || in.Op == Call || in.Ref == RefFunc {
		return at + 1 + int(in.Off), true
	}
	return 0, false
}

// Base returns the register that an access adds Off to.
func (in Instruction) Base() Reg {
	if in.Op == Load || in.Op == LoadSX {
		return in.Src
	}
	return in.Dst
}

// Writes returns the register that the instruction assigns, if any. Calls also leave R1 to R5 undefined.
func (in Instruction) Writes() (r Reg, ok bool) {
	switch {
	case in.Op.IsALU(), in.Op == Const, in.Op == Load, in.Op == LoadSX, in.Op == Thread:
		return in.Dst, true
	case in.Op == AtomicCmpXchg, in.Op.IsCall():
		return R0, true
	}
	return in.Src, in.Fetch
}

// A Program is a sequence of functions, entered at the first.
type Program []Instruction

// An Error is what is wrong with one instruction.
type Error struct {
	At     int
	Reason string
}

func (e *Error) Error() string { return fmt.Sprintf("instruction %d: %s", e.At, e.Reason) }

// Errorf returns an Error about the instruction at index at, whose text starts the reason.
func (p Program) Errorf(at int, format string, args ...any) error {
	return &Error{At: at, Reason: p[at].String() + ": " + fmt.Sprintf(format, args...)}
}
