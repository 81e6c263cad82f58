// Package amd64 compiles eBPF to x86-64 code for the System V calling convention, with no instruction beyond the
// baseline set. Package emit describes the code.
package amd64

import (
	"slices"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

// regs gives each eBPF register its own. R3 and R4 are not in the convention's rdx and rcx, which division and shifts
// need: those two are scratch, at the price of two moves on entry and before a native helper.
var regs = [insn.NumRegs]reg{rax, rdi, rsi, r10, r11, r8, rbx, r13, r14, r15, rbp}

var (
	arithmetic = map[insn.Op]opcode{
		insn.Add: opAdd, insn.Sub: opSub, insn.Or: opOr, insn.And: opAnd, insn.Xor: opXor,
		insn.AtomicAdd: opAdd, insn.AtomicOr: opOr, insn.AtomicAnd: opAnd, insn.AtomicXor: opXor,
	}
	shifts     = map[insn.Op]reg{insn.Lsh: extShl, insn.Rsh: extShr, insn.Arsh: extSar}
	conditions = map[insn.Op]condition{
		insn.JEq: equal, insn.JNe: notEqual, insn.JSet: notEqual,
		insn.JGt: above, insn.JGe: aboveEqual, insn.JLt: below, insn.JLe: belowEqual,
		insn.JSGt: greater, insn.JSGe: greaterEqual, insn.JSLt: less, insn.JSLe: lessEqual,
	}

	// By the size of the source.
	zeroExtend = [...]opcode{1: opMovzx8, 2: opMovzx16, 4: opMovFrom, 8: opMovFrom}
	signExtend = [...]opcode{1: opMovsx8, 2: opMovsx16, 4: opMovsx32}
)

type compiler struct{ assembler }

// Compile returns the code of p, which must have passed Check.
func Compile(p insn.Program, o emit.Options) (*emit.Code, error) {
	c := new(compiler)
	return c.Compile(c, p, o)
}

const thread = r12

func (c *compiler) Entry() {
	c.push(rbp)
	if c.Threaded {
		c.push(thread)
		c.push(rcx) // for alignment
		c.mov(8, thread, r9)
	}
	c.lea(rbp, mem(r9, insn.StackSize)) // the first function moves it down
	c.mov(8, regs[insn.R3], rdx)
	c.mov(8, regs[insn.R4], rcx)
	c.call(c.Main())
	if c.Threaded {
		c.pop(rcx)
		c.pop(thread)
	}
	c.pop(rbp)
	c.Bytes(codeRet)
}

// pushed returns the registers that the current function pushes. A scratch one keeps the stack aligned at its calls.
func (c *compiler) pushed() []reg {
	var pushed []reg
	for _, r := range c.Frame.Saved {
		pushed = append(pushed, regs[r])
	}
	if c.Frame.Calls && len(pushed)%2 == 0 {
		pushed = append(pushed, rcx)
	}
	return pushed
}

func (c *compiler) Prologue() {
	for _, r := range c.pushed() {
		c.push(r)
	}
	if c.Frame.Stack {
		c.opImm(8, opSub, direct(rbp), insn.StackSize)
	}
}

func (c *compiler) epilogue() {
	if c.Frame.Stack {
		c.opImm(8, opAdd, direct(rbp), insn.StackSize)
	}
	for _, r := range slices.Backward(c.pushed()) {
		c.pop(r)
	}
	c.Bytes(codeRet)
}

func (c *compiler) Instruction(at int, in insn.Instruction) {
	dst, src := regs[in.Dst], regs[in.Src]
	switch in.Op {
	case insn.Add, insn.Sub, insn.Or, insn.And, insn.Xor:
		c.binary(arithmetic[in.Op], in)
	case insn.Mul:
		c.multiply(in)
	case insn.Div, insn.SDiv, insn.Mod, insn.SMod:
		c.divide(in)
	case insn.Lsh, insn.Rsh, insn.Arsh:
		c.shift(in)
	case insn.Neg:
		c.op(in.Size, groupUnary, extNeg, direct(dst))
	case insn.Mov:
		c.operandTo(dst, in)
	case insn.MovSX:
		c.op(in.Size, signExtend[in.Imm], dst, direct(src))
	case insn.Swap:
		c.bswap(max(in.Size, 4), dst)
		if in.Size == 2 {
			c.shiftImm(4, extShr, dst, 16)
		}
	case insn.Truncate:
		if in.Size < 8 {
			c.op(4, zeroExtend[in.Size], dst, direct(dst))
		}
	case insn.Const:
		c.constant(at, in)
	case insn.Load:
		c.op(max(in.Size, 4), zeroExtend[in.Size], dst, mem(src, in.Off))
	case insn.LoadSX:
		c.op(8, signExtend[in.Size], dst, mem(src, in.Off))
	case insn.Store:
		c.store(in)
	case insn.AtomicAdd, insn.AtomicOr, insn.AtomicAnd, insn.AtomicXor, insn.AtomicXchg, insn.AtomicCmpXchg:
		c.atomic(in)
	case insn.Goto:
		if in.Off != 0 {
			c.jump(always, c.Operand(at, in))
		}
	case insn.Call:
		c.call(c.Operand(at, in))
	case insn.CallHelper, insn.CallKfunc:
		c.mov(8, rdx, regs[insn.R3])
		c.mov(8, rcx, regs[insn.R4])
		c.callThrough(c.Operand(at, in))
	case insn.Exit:
		c.epilogue()
	case insn.Thread:
		c.mov(8, dst, thread)
	case insn.Fence: // the processor keeps that order by itself
	case insn.Syscall:
		c.mov(8, rcx, regs[insn.R1])
		c.transfer(opMovFrom, rcx, 0, rax, rdi, rsi, rdx, r10, r8, r9)
		c.Bytes(0x0f, 0x05)
	case insn.CallNative:
		c.op(4, groupIndirect, extCall, direct(regs[insn.R3]))
	default:
		c.compare(in)
		c.jump(conditions[in.Op], c.Operand(at, in))
	}
}

func (c *compiler) binary(code opcode, in insn.Instruction) {
	if in.HasSrc {
		c.op(in.Size, code, regs[in.Src], direct(regs[in.Dst]))
	} else {
		c.opImm(in.Size, code, direct(regs[in.Dst]), in.Imm)
	}
}

func (c *compiler) operandTo(r reg, in insn.Instruction) {
	if in.HasSrc {
		c.mov(in.Size, r, regs[in.Src])
	} else {
		c.movImm(in.Size, r, in.Imm)
	}
}

func (c *compiler) compare(in insn.Instruction) {
	switch dst := regs[in.Dst]; {
	case in.Op == insn.JSet && in.HasSrc:
		c.binary(opTest, in)
	case in.Op == insn.JSet:
		c.testImm(in.Size, dst, in.Imm)
	case !in.HasSrc && in.Imm == 0:
		c.op(in.Size, opTest, dst, direct(dst))
	default:
		c.binary(opCmp, in)
	}
}

func (c *compiler) multiply(in insn.Instruction) {
	switch dst := regs[in.Dst]; {
	case in.HasSrc:
		c.op(in.Size, opImul, dst, direct(regs[in.Src]))
	case fits8(in.Imm):
		c.op(in.Size, opImulImm8, dst, direct(dst))
		c.immediate(1, in.Imm)
	default:
		c.op(in.Size, opImulImm, dst, direct(dst))
		c.immediate(4, in.Imm)
	}
}

func (c *compiler) shift(in insn.Instruction) {
	switch dst, count := regs[in.Dst], byte(in.Imm)&(8*in.Size-1); {
	case in.HasSrc:
		c.mov(4, rcx, regs[in.Src])
		c.op(in.Size, groupShiftCL, shifts[in.Op], direct(dst))
	case count == 0:
		c.mov(in.Size, dst, dst)
	default:
		c.shiftImm(in.Size, shifts[in.Op], dst, count)
	}
}

// divide keeps from the processor the two divisors that it can trap on: 0 and, when signed, -1.
func (c *compiler) divide(in insn.Instruction) {
	dst := regs[in.Dst]
	signed, remainder := in.Op == insn.SDiv || in.Op == insn.SMod, in.Op == insn.Mod || in.Op == insn.SMod
	byZero := func() { c.movImm(4, dst, 0) }
	byMinusOne := func() { c.op(in.Size, groupUnary, extNeg, direct(dst)) }
	if remainder {
		byZero, byMinusOne = func() { c.mov(in.Size, dst, dst) }, byZero
	}
	switch {
	case !in.HasSrc && in.Imm == 0:
		byZero()
		return
	case !in.HasSrc && in.Imm == -1 && signed:
		byMinusOne()
		return
	}

	done := c.NewLabel()
	except := func(divisor int64, result func()) {
		c.opImm(in.Size, opCmp, direct(rcx), divisor)
		c.jump(equal, c.Cold(func() {
			result()
			c.jump(always, done)
		}))
	}
	c.operandTo(rcx, in)
	if in.HasSrc {
		except(0, byZero)
	}
	if in.HasSrc && signed {
		except(-1, byMinusOne)
	}
	c.divideByRCX(in.Size, dst, signed, remainder)
	c.Bind(done)
}

// divideByRCX parks R0 in dst while the division has rax.
func (c *compiler) divideByRCX(size uint8, dst reg, signed, remainder bool) {
	if dst != rax {
		c.op(8, opXchg, rax, direct(dst))
	}
	if signed {
		c.inOpcode(size, 0, codeCdq)
		c.op(size, groupUnary, extIdiv, direct(rcx))
	} else {
		c.movImm(4, rdx, 0)
		c.op(size, groupUnary, extDiv, direct(rcx))
	}
	if remainder {
		c.mov(8, rax, dst)
		c.mov(8, dst, rdx)
	} else if dst != rax {
		c.op(8, opXchg, rax, direct(dst))
	}
}

func (c *compiler) constant(at int, in insn.Instruction) {
	switch dst := regs[in.Dst]; in.Ref {
	case insn.RefNone:
		c.movImm(8, dst, in.Imm)
	case insn.RefFunc, insn.RefConstants:
		c.opLabel(opLea, dst, c.Operand(at, in))
	default:
		c.opLabel(opMovFrom, dst, c.Operand(at, in))
	}
}

func (c *compiler) store(in insn.Instruction) {
	switch to := mem(regs[in.Dst], in.Off); {
	case !in.HasSrc:
		c.storeImm(in.Size, to, in.Imm)
	case in.Size == 1:
		c.op(1, opMov8, regs[in.Src], to)
	default:
		c.op(in.Size, opMov, regs[in.Src], to)
	}
}

func (c *compiler) atomic(in insn.Instruction) {
	locked := func(code opcode) {
		c.Bytes(prefixLock)
		c.op(in.Size, code, regs[in.Src], mem(regs[in.Dst], in.Off))
	}
	switch {
	case !in.Fetch:
		locked(arithmetic[in.Op])
	case in.Op == insn.AtomicAdd:
		locked(opXadd)
	case in.Op == insn.AtomicXchg:
		c.op(in.Size, opXchg, regs[in.Src], mem(regs[in.Dst], in.Off))
	case in.Op == insn.AtomicCmpXchg:
		locked(opCmpxchg)
		c.mov(in.Size, rax, rax) // a match leaves the high half as it was
	default:
		c.fetchByRetrying(in)
	}
}

// fetchByRetrying does the updates that x86 cannot fetch from. R0 waits in rcx, since cmpxchg needs rax.
func (c *compiler) fetchByRetrying(in insn.Instruction) {
	moved := regs
	moved[insn.R0] = rcx
	word, retry := mem(moved[in.Dst], in.Off), c.NewLabel()
	c.mov(8, rcx, rax)
	c.op(in.Size, opMovFrom, rax, word)
	c.Bind(retry)
	c.mov(8, rdx, rax)
	c.op(in.Size, arithmetic[in.Op], moved[in.Src], direct(rdx))
	c.Bytes(prefixLock)
	c.op(in.Size, opCmpxchg, rdx, word)
	c.jump(notEqual, retry)
	if in.Src != insn.R0 {
		c.mov(8, regs[in.Src], rax)
		c.mov(8, rax, rcx)
	}
}
