// Package arm64 compiles eBPF to ARMv8.0 code for the AAPCS64 calling convention. Package emit describes the code.
//
// It leaves alone x18, which some systems reserve, x28, where Go's signal handler looks for its goroutine, and x29.
package arm64

import (
	"slices"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

const (
	top    reg = 5 // on entry
	fp     reg = 23
	bottom reg = 24 // fp less a frame, because accesses reach further up from their base than down
	thread reg = 25
)

// regs gives each eBPF register its own. R1 to R5 are the convention's arguments.
var regs = [insn.NumRegs]reg{7, 0, 1, 2, 3, 4, 19, 20, 21, 22, fp}

var (
	arithmetic = map[insn.Op]opcode{
		insn.Add: opAdd, insn.Sub: opSub, insn.Mul: opMul, insn.Or: opOrr, insn.And: opAnd, insn.Xor: opEor,
		insn.Lsh: opLsl, insn.Rsh: opLsr, insn.Arsh: opAsr,
		// These already do as the RFC says with 0, and with the most negative number over -1.
		insn.Div: opUdiv, insn.SDiv: opSdiv, insn.Mod: opUdiv, insn.SMod: opSdiv,
		insn.AtomicAdd: opAdd, insn.AtomicOr: opOrr, insn.AtomicAnd: opAnd, insn.AtomicXor: opEor,
	}
	conditions = map[insn.Op]condition{
		insn.JEq: eq, insn.JNe: ne, insn.JSet: ne, insn.JGt: hi, insn.JGe: hs, insn.JLt: lo, insn.JLe: ls,
		insn.JSGt: gt, insn.JSGe: ge, insn.JSLt: lt, insn.JSLe: le,
	}
	swaps = [...]opcode{2: opRev16, 4: opRev32, 8: opRev64}
)

type compiler struct{ assembler }

// Compile returns the code of p, which must have passed Check.
func Compile(p insn.Program, o emit.Options) (*emit.Code, error) {
	c := new(compiler)
	return c.Compile(c, p, o)
}

func (c *compiler) Entry() {
	c.push(thread, lr)
	c.push(fp, bottom)
	c.mov(8, thread, top)
	c.callMain()
	c.pop(fp, bottom)
	c.pop(thread, lr)
	c.mov(8, 0, regs[insn.R0])
	c.word(opRet)
}

// callMain starts a frame above the top, which the first function moves down from.
func (c *compiler) callMain() {
	c.opImm(8, opAdd, fp, top, insn.StackSize)
	c.mov(8, bottom, top)
	c.jump(opBl, c.Main())
}

// pushed returns the pairs of registers that the current function pushes.
func (c *compiler) pushed() [][]reg {
	var pushed []reg
	for _, r := range c.Frame.Saved {
		pushed = append(pushed, regs[r])
	}
	if c.Frame.Calls {
		pushed = append(pushed, lr)
	}
	if len(pushed)%2 != 0 {
		pushed = append(pushed, zr)
	}
	return slices.Collect(slices.Chunk(pushed, 2))
}

func (c *compiler) moveFrame(by int64) {
	if c.Frame.Stack {
		c.opImm(8, opAdd, fp, fp, by)
		c.opImm(8, opAdd, bottom, bottom, by)
	}
}

func (c *compiler) Prologue() {
	for _, pair := range c.pushed() {
		c.push(pair[0], pair[1])
	}
	c.moveFrame(-insn.StackSize)
}

func (c *compiler) epilogue() {
	c.moveFrame(insn.StackSize)
	for _, pair := range slices.Backward(c.pushed()) {
		c.pop(pair[0], pair[1])
	}
	c.word(opRet)
}

func (c *compiler) Instruction(at int, in insn.Instruction) {
	dst, src := regs[in.Dst], regs[in.Src]
	switch in.Op {
	case insn.Add, insn.Sub, insn.Mul, insn.Div, insn.SDiv, insn.Or, insn.And, insn.Xor, insn.Lsh, insn.Rsh, insn.Arsh:
		c.binary(arithmetic[in.Op], dst, in)
	case insn.Mod, insn.SMod:
		divisor := c.source(in)
		c.op(in.Size, arithmetic[in.Op], temp, dst, divisor)
		c.op(in.Size, opMsub|opcode(dst)<<10, dst, temp, divisor)
	case insn.Neg:
		c.op(in.Size, opSub, dst, zr, dst)
	case insn.Mov:
		if in.HasSrc {
			c.mov(in.Size, dst, src)
		} else {
			c.movImm(in.Size, dst, in.Imm)
		}
	case insn.MovSX:
		c.op(in.Size, bitfield(in.Size, opSbfm, 0, uint8(8*in.Imm-1)), dst, src, 0)
	case insn.Swap:
		c.op(in.Size, swaps[in.Size], dst, dst, 0)
		if in.Size == 2 {
			c.truncate(2, dst)
		}
	case insn.Truncate:
		c.truncate(in.Size, dst)
	case insn.Const:
		c.loadConstant(at, in)
	case insn.Load:
		c.move(opLoad, dst, in)
	case insn.LoadSX:
		c.move(opLoadSigned, dst, in)
	case insn.Store:
		c.move(opStore, c.source(in), in)
	case insn.AtomicAdd, insn.AtomicOr, insn.AtomicAnd, insn.AtomicXor, insn.AtomicXchg, insn.AtomicCmpXchg:
		c.atomic(in)
	case insn.Goto:
		if in.Off != 0 {
			c.jump(opB, c.Operand(at, in))
		}
	case insn.Call:
		c.jump(opBl, c.Operand(at, in))
	case insn.CallHelper, insn.CallKfunc:
		c.opLabel(opLoadLiteral, temp2, c.Operand(at, in))
		c.op(8, opBlr, 0, temp2, 0)
		c.mov(8, regs[insn.R0], 0)
	case insn.Exit:
		c.epilogue()
	case insn.Thread:
		c.mov(8, dst, thread)
	case insn.Fence:
		c.word(opDmbIsh)
	case insn.Syscall:
		c.mov(8, temp2, regs[insn.R1])
		for i, r := range []reg{8, 0, 1, 2, 3, 4, 5} {
			c.access(8, opLoad, r, temp2, 8*int32(i))
		}
		c.word(opSvc)
		c.mov(8, regs[insn.R0], 0)
	case insn.CallNative:
		c.op(8, opBlr, 0, regs[insn.R3], 0)
		c.mov(8, regs[insn.R0], 0)
	default:
		c.compareAndBranch(in, c.Operand(at, in))
	}
}

// binary puts Dst op operand in d.
func (c *compiler) binary(code opcode, d reg, in insn.Instruction) {
	if in.HasSrc {
		c.op(in.Size, code, d, regs[in.Dst], regs[in.Src])
	} else {
		c.opImm(in.Size, code, d, regs[in.Dst], in.Imm)
	}
}

// source returns a register that holds the operand.
func (c *compiler) source(in insn.Instruction) reg {
	if in.HasSrc {
		return regs[in.Src]
	}
	return c.constant(max(in.Size, 4), temp2, in.Imm)
}

func (c *compiler) truncate(size uint8, r reg) {
	if size == 2 {
		c.opImm(4, opAnd, r, r, 0xffff)
	} else {
		c.mov(size, r, r)
	}
}

func (c *compiler) loadConstant(at int, in insn.Instruction) {
	switch dst := regs[in.Dst]; in.Ref {
	case insn.RefNone:
		c.movImm(8, dst, in.Imm)
	case insn.RefFunc, insn.RefConstants:
		c.opLabel(opAdr, dst, c.Operand(at, in))
	default:
		c.opLabel(opLoadLiteral, dst, c.Operand(at, in))
	}
}

// move loads or stores t.
func (c *compiler) move(code opcode, t reg, in insn.Instruction) {
	if in.Base() == insn.R10 && in.Off < -256 {
		c.access(in.Size, code, t, bottom, in.Off+insn.StackSize)
	} else {
		c.access(in.Size, code, t, regs[in.Base()], in.Off)
	}
}

func (c *compiler) compareAndBranch(in insn.Instruction, to emit.Label) {
	switch zero := !in.HasSrc && in.Imm == 0; {
	case zero && in.Op == insn.JEq:
		c.branchOnZero(in.Size, opCbz, regs[in.Dst], to)
	case zero && in.Op == insn.JNe:
		c.branchOnZero(in.Size, opCbnz, regs[in.Dst], to)
	case in.Op == insn.JSet:
		c.binary(opAnds, zr, in)
		c.branchIf(ne, to)
	default:
		c.binary(opSubs, zr, in)
		c.branchIf(conditions[in.Op], to)
	}
}

// atomic retries an exclusive load and store. As in the kernel, only an update that fetches orders other accesses.
func (c *compiler) atomic(in insn.Instruction) {
	const old, failed = temp3, temp4
	word, next, retry, done := regs[in.Dst], regs[in.Src], c.NewLabel(), c.NewLabel()
	if in.Off != 0 {
		c.opImm(8, opAdd, temp2, word, int64(in.Off))
		word = temp2
	}
	c.Bind(retry)
	c.op(0, opLdxr.sized(in.Size), old, word, 0)
	if in.Op == insn.AtomicCmpXchg {
		c.op(in.Size, opSubs, zr, old, regs[insn.R0])
		c.branchIf(ne, done)
	} else if in.Op != insn.AtomicXchg {
		c.op(in.Size, arithmetic[in.Op], temp, old, next)
		next = temp
	}
	result, fetches := in.Writes()
	store := opStxr
	if fetches {
		store = opStlxr
	}
	c.op(0, store.sized(in.Size), next, word, failed)
	c.branchOnZero(4, opCbnz, failed, retry)
	c.Bind(done)
	if fetches {
		c.word(opDmbIsh)
		c.mov(8, regs[result], old)
	}
}
