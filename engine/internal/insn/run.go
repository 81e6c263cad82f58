package insn

import "fmt"

// MaxDepth is the number of frames that a back end provides: a program's own, and those of helpers linked into it.
const MaxDepth = 2 * MaxFrames

// A Symbol is something outside the program whose address an instruction needs.
type Symbol struct {
	Op  Op    // CallHelper, CallKfunc or Const
	Ref Ref   // of a Const
	Imm int64 // the instruction's, so a map value's offset is part of the symbol
}

// Symbol returns what the instruction refers to outside the program, if anything.
func (in Instruction) Symbol() (s Symbol, ok bool) {
	return Symbol{in.Op, in.Ref, in.Imm}, in.Op == CallHelper || in.Op == CallKfunc || in.Ref != RefNone && in.Ref != RefFunc
}

// A Trap is a reason to stop a program that no verifier has seen.
type Trap uint32

// The traps.
const (
	BadAddress Trap = iota + 1
	Misaligned
	TooDeep
	Undefined
)

// A Fault is a trap at the instruction with index At.
type Fault struct {
	Trap    Trap
	At      int
	Address uint64 // for BadAddress and Misaligned
}

func (f *Fault) Error() string {
	switch f.Trap {
	case BadAddress:
		return fmt.Sprintf("the access at %#x is outside the stack and the memory", f.Address)
	case Misaligned:
		return fmt.Sprintf("the atomic access at %#x is not aligned", f.Address)
	case TooDeep:
		return fmt.Sprintf("calls nest more than %d deep", MaxDepth)
	}
	return "there is no such helper, map or variable"
}
