package amd64

import "xtop/engine/internal/insn"

const opCmov opcode = 0x0f40 // plus a condition

// Fuse shortens the pairs that clang emits for want of a three-operand addition, a conditional move and a long branch.
func (c *compiler) Fuse(at int, first, second insn.Instruction) bool {
	skipsSecond := first.Op.IsBranch() && first.Off == 1
	switch dst := regs[second.Dst]; {
	case skipsSecond && second.Op == insn.Goto:
		c.compare(first)
		c.jump(conditions[first.Op].not(), c.Operand(at+1, second))
	case skipsSecond && second.Op == insn.Mov:
		src := regs[second.Src]
		if !second.HasSrc || second.Size == 4 { // a 32-bit cmov clears the high half even when it does not move
			src = rcx
			c.operandTo(src, second)
		}
		c.compare(first)
		c.op(8, opCmov+opcode(conditions[first.Op].not()), dst, direct(src))
	case first.Op == insn.Mov && first.HasSrc && first.Size >= second.Size &&
		second.Op == insn.Add && !second.HasSrc && second.Dst == first.Dst:
		c.op(second.Size, opLea, dst, mem(regs[first.Src], int32(second.Imm)))
	default:
		return false
	}
	return true
}

func (when condition) not() condition { return when ^ 1 }
