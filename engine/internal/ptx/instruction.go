package ptx

import (
	"fmt"
	"math"

	"xtop/engine/internal/insn"
)

func (c *compiler) instruction() {
	switch in := c.step.Instruction; {
	case in.Op == insn.Filler:
		c.bind(c.step.label)
	case in.Op.IsALU():
		c.assign(in.Dst, in.Size, c.compute(in))
	case in.Op.IsBranch():
		c.when(c.compare(in), "bra", c.step.label)
	case in.Op == insn.Goto:
		c.op("bra", c.step.label)
	case in.Op == insn.Load, in.Op == insn.LoadSX:
		loaded := c.load(c.pointer(in.Src), int(in.Off), int(in.Size))
		if in.Op == insn.LoadSX {
			loaded = c.signExtend(8, loaded, int(in.Size))
		}
		c.op("mov.u64", register(in.Dst), loaded)
	case in.Op == insn.Store:
		c.store(c.pointer(in.Dst), int(in.Off), int(in.Size), c.operand(in, 8))
	case in.Op.IsAtomic():
		c.atomic(in)
	case in.Op == insn.Const && in.Ref == insn.RefNone:
		c.op("mov.u64", register(in.Dst), uint64(in.Imm))
	case c.Facts == nil:
		c.op("trap")
	case in.Op == insn.Const:
		c.reference(in)
	default:
		c.helper(in)
	}
}

// reference loads a variable's address, or a map's handle, which is its index.
func (c *compiler) reference(in insn.Instruction) {
	if v := c.constant(in); v.kind == section {
		c.op("add.u64", register(in.Dst), c.values(c.Layout.Maps[v.m]), v.n)
	} else {
		c.op("mov.u64", register(in.Dst), uint64(in.Imm))
	}
}

// read returns a register of that many bytes with the value of r.
func (c *compiler) read(r insn.Reg, bytes uint8) string {
	if bytes == 8 {
		return register(r)
	}
	return c.low(register(r))
}

func (c *compiler) operand(in insn.Instruction, bytes uint8) string {
	switch {
	case in.HasSrc:
		return c.read(in.Src, bytes)
	case bytes == 8:
		return c.double("mov.u64", uint64(in.Imm))
	}
	return c.word("mov.u32", uint64(uint32(in.Imm)))
}

// assign sets r from a register of 64 bits if bytes is 8, and otherwise from one of 32.
func (c *compiler) assign(r insn.Reg, bytes uint8, from string) {
	if bytes == 8 {
		c.op("mov.u64", register(r), from)
	} else {
		c.op("cvt.u64.u32", register(r), from)
	}
}

var opcodes = map[insn.Op]string{
	insn.Add: "add.u", insn.Sub: "sub.u", insn.Mul: "mul.lo.u", insn.Or: "or.b", insn.And: "and.b", insn.Xor: "xor.b",
	insn.Div: "div.u", insn.Mod: "rem.u", insn.SDiv: "div.s", insn.SMod: "rem.s",
	insn.Lsh: "shl.b", insn.Rsh: "shr.u", insn.Arsh: "shr.s",
	insn.AtomicAdd: "add.u", insn.AtomicOr: "or.b", insn.AtomicAnd: "and.b", insn.AtomicXor: "xor.b",
	insn.AtomicXchg: "exch.b", insn.AtomicCmpXchg: "cas.b",
	insn.JEq: "setp.eq.u", insn.JNe: "setp.ne.u", insn.JGt: "setp.gt.u", insn.JGe: "setp.ge.u", insn.JLt: "setp.lt.u", insn.JLe: "setp.le.u",
	insn.JSGt: "setp.gt.s", insn.JSGe: "setp.ge.s", insn.JSLt: "setp.lt.s", insn.JSLe: "setp.le.s",
}

func (c *compiler) compute(in insn.Instruction) string {
	size := in.Size
	switch in.Op {
	case insn.Mov:
		return c.operand(in, size)
	case insn.MovSX:
		return c.signExtend(size, c.read(in.Src, size), int(in.Imm))
	}
	a := c.read(in.Dst, size)
	switch in.Op {
	case insn.Neg:
		return c.sized(size, "neg.s", a)
	case insn.Swap:
		return c.swap(a, size)
	case insn.Truncate:
		return c.sized(size, "and.b", a, ones(int(size)))
	case insn.Lsh, insn.Rsh, insn.Arsh: // PTX clamps the distance, and eBPF masks it
		return c.sized(size, opcodes[in.Op], a, c.word("and.b32", c.operand(in, 4), 8*size-1))
	case insn.Div, insn.Mod, insn.SDiv, insn.SMod:
		if by := c.known.operand(in); by.kind == number && by.n > 1 && by.n <= math.MaxInt32 && (size == 4 || in.Op == insn.Div || in.Op == insn.Mod) {
			return c.divideByConstant(in, a, uint64(by.n))
		}
		return c.divide(in, a, c.operand(in, size))
	}
	return c.sized(size, opcodes[in.Op], a, c.operand(in, size))
}

// ones returns a mask of the low bytes.
func ones(bytes int) uint64 { return ^uint64(0) >> (64 - 8*bytes) }

func (c *compiler) signExtend(size uint8, x string, fromBytes int) string {
	distance := 8 * (int(size) - fromBytes)
	return c.sized(size, "shr.s", c.sized(size, "shl.b", x, distance), distance)
}

func (c *compiler) swap(x string, size uint8) string {
	switch size {
	case 2:
		return c.word("prmt.b32", x, 0, uint64(0x4401))
	case 4:
		return c.word("prmt.b32", x, 0, uint64(0x0123))
	}
	return c.join(c.swap(c.low(c.double("shr.u64", x, 32)), 4), c.swap(c.low(x), 4))
}

// join makes 64 bits of two halves.
func (c *compiler) join(low, high string) string {
	return c.double("mov.b64", fmt.Sprintf("{%s, %s}", low, high))
}

func (c *compiler) compare(in insn.Instruction) string {
	a, b, width := c.read(in.Dst, in.Size), c.operand(in, in.Size), fmt.Sprint(8*in.Size)
	if in.Op == insn.JSet {
		return c.test("setp.ne.u"+width, c.sized(in.Size, "and.b", a, b), 0)
	}
	return c.test(opcodes[in.Op]+width, a, b)
}
