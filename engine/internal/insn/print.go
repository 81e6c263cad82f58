package insn

import (
	"fmt"
	"strings"
)

var symbols = [...]string{
	Add: "+=", Sub: "-=", Mul: "*=", Div: "/=", SDiv: "s/=", Mod: "%=", SMod: "s%=", Or: "|=", And: "&=", Xor: "^=",
	Lsh: "<<=", Rsh: ">>=", Arsh: "s>>=", Mov: "=",
	AtomicAdd: "add", AtomicOr: "or", AtomicAnd: "and", AtomicXor: "xor", AtomicXchg: "xchg", AtomicCmpXchg: "cmpxchg",
	JEq: "==", JNe: "!=", JGt: ">", JGe: ">=", JLt: "<", JLe: "<=", JSGt: "s>", JSGe: "s>=", JSLt: "s<", JSLe: "s<=", JSet: "&",
}

func (r Reg) String() string { return fmt.Sprintf("r%d", uint8(r)) }

// String returns the instruction in the C-like syntax of the kernel's log.
func (in Instruction) String() string {
	dst, bits := in.name(in.Dst), 8*in.Size
	switch in.Op {
	case Filler:
		return "(second half)"
	case Neg:
		return fmt.Sprintf("%s = -%[1]s", dst)
	case MovSX:
		return fmt.Sprintf("%s = (s%d)%s", dst, 8*in.Imm, in.operand())
	case Swap:
		return fmt.Sprintf("%v = bswap%d %[1]v", in.Dst, bits)
	case Truncate:
		return fmt.Sprintf("%v = le%d %[1]v", in.Dst, bits)
	case Const:
		return fmt.Sprintf("%v = %s", in.Dst, in.constant())
	case Load:
		return fmt.Sprintf("%v = *%s", in.Dst, in.pointer(in.Src))
	case LoadSX:
		return fmt.Sprintf("%v = *(s%d *)(%v %+d)", in.Dst, bits, in.Src, in.Off)
	case Store:
		return fmt.Sprintf("*%s = %s", in.pointer(in.Dst), in.operand())
	case AtomicAdd, AtomicOr, AtomicAnd, AtomicXor:
		if in.Fetch {
			return fmt.Sprintf("%s = atomic_fetch_%s(%s, %[1]s)", in.operand(), symbols[in.Op], in.pointer(in.Dst))
		}
		return fmt.Sprintf("atomic_%s(%s, %s)", symbols[in.Op], in.pointer(in.Dst), in.operand())
	case AtomicXchg:
		return fmt.Sprintf("%s = atomic_xchg(%s, %[1]s)", in.operand(), in.pointer(in.Dst))
	case AtomicCmpXchg:
		return fmt.Sprintf("%s = atomic_cmpxchg(%s, %[1]s, %[3]s)", in.name(R0), in.pointer(in.Dst), in.operand())
	case Goto:
		return fmt.Sprintf("goto %+d", in.Off)
	case Call:
		return fmt.Sprintf("call pc%+d", in.Off)
	case CallHelper:
		return fmt.Sprintf("call %d", in.Imm)
	case CallKfunc:
		return fmt.Sprintf("call kfunc[%d]", in.Imm)
	case CallReg:
		return "callx " + dst
	case Exit:
		return "exit"
	case Thread:
		return dst + " = thread"
	case Fence:
		return "fence"
	case Syscall:
		return "syscall"
	case CallNative:
		return "call r3"
	}
	if in.Op.IsBranch() {
		return fmt.Sprintf("if %s %s %s goto %+d", dst, symbols[in.Op], in.operand(), in.Off)
	}
	return fmt.Sprintf("%s %s %s", dst, symbols[in.Op], in.operand())
}

// name spells a register as w1 where the instruction works on its low half.
func (in Instruction) name(r Reg) string {
	if in.Size == 4 && in.Op != Store {
		return fmt.Sprintf("w%d", r)
	}
	return r.String()
}

func (in Instruction) operand() string {
	if in.HasSrc {
		return in.name(in.Src)
	}
	return fmt.Sprint(in.Imm)
}

func (in Instruction) pointer(base Reg) string {
	return fmt.Sprintf("(u%d *)(%v %+d)", 8*in.Size, base, in.Off)
}

func (in Instruction) constant() string {
	object, offset := int32(in.Imm), int32(in.Imm>>32)
	switch in.Ref {
	case RefMap, RefMapIndex:
		return fmt.Sprintf("map[%d]", object)
	case RefMapValue, RefMapIndexValue:
		return fmt.Sprintf("map[%d][0]%+d", object, offset)
	case RefVariable:
		return fmt.Sprintf("variable[%d]", object)
	case RefConstants:
		return fmt.Sprintf("constants%+d", in.Imm)
	case RefFunc:
		return fmt.Sprintf("function pc%+d", in.Off)
	}
	return fmt.Sprintf("%#x ll", uint64(in.Imm))
}

// String returns a listing, an instruction to a line after its index.
func (p Program) String() string {
	var b strings.Builder
	for at, in := range p {
		if in.Op != Filler {
			fmt.Fprintf(&b, "%d: %v\n", at, in)
		}
	}
	return b.String()
}
