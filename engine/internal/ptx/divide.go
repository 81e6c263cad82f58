package ptx

import (
	"fmt"
	"math/bits"

	"xtop/engine/internal/insn"
)

// divide works on magnitudes, which gives the RFC's results for the most negative number too.
func (c *compiler) divide(in insn.Instruction, a, b string) string {
	size, signed, remainder := in.Size, in.Op == insn.SDiv || in.Op == insn.SMod, in.Op == insn.Mod || in.Op == insn.SMod
	width := fmt.Sprint(8 * size)
	isZero := c.test("setp.eq.u"+width, b, 0)
	x, y := a, c.sized(size, "selp.b", 1, b, isZero)
	if signed {
		x, y = c.sized(size, "abs.s", x), c.sized(size, "abs.s", y)
	}
	var result string
	if size == 8 {
		result = c.divideLong(x, y, remainder)
	} else {
		result = c.divideShort(x, y, remainder)
	}
	if sign := a; signed {
		if !remainder {
			sign = c.sized(size, "xor.b", a, b)
		}
		result = c.sized(size, "selp.b", c.sized(size, "neg.s", result), result, c.test("setp.lt.s"+width, sign, 0))
	}
	if remainder {
		return c.sized(size, "selp.b", a, result, isZero)
	}
	return c.sized(size, "selp.b", 0, result, isZero)
}

// divideByConstant multiplies by a reciprocal, after Granlund and Montgomery. For words the assembler does that itself.
func (c *compiler) divideByConstant(in insn.Instruction, x string, by uint64) string {
	if in.Size == 4 {
		return c.word(opcodes[in.Op]+"32", x, by)
	}
	length := bits.Len64(by - 1)
	reciprocal, _ := bits.Div64(1<<length-by, 0, by)
	high := c.double("mul.hi.u64", x, reciprocal+1)
	quotient := c.double("shr.u64", c.double("add.u64", high, c.double("shr.u64", c.double("sub.u64", x, high), 1)), length-1)
	if in.Op == insn.Div {
		return quotient
	}
	return c.double("sub.u64", x, c.double("mul.lo.u64", quotient, by))
}

func (c *compiler) divideShort(x, y string, remainder bool) string {
	if remainder {
		return c.word("rem.u32", x, y)
	}
	return c.word("div.u32", x, y)
}

// divideLong divides bit by bit where it must: the assembler turns div.u64 into a call, which cannot be spliced.
func (c *compiler) divideLong(x, y string, remainder bool) string {
	result, long, done := c.double("mov.u64", 0), c.newLabel(), c.newLabel()
	c.when(c.test("setp.gt.u64", c.double("or.b64", x, y), ones(4)), "bra", long)
	c.op("cvt.u64.u32", result, c.divideShort(c.low(x), c.low(y), remainder))
	c.op("bra", done)

	c.bind(long)
	quotient, rest, left := c.double("mov.u64", x), c.double("mov.u64", 0), c.word("mov.u32", 64)
	again := c.loop()
	c.op("or.b64", rest, c.double("shl.b64", rest, 1), c.double("shr.u64", quotient, 63))
	c.op("shl.b64", quotient, quotient, 1)
	fits := c.test("setp.ge.u64", rest, y)
	c.when(fits, "sub.u64", rest, rest, y)
	c.when(fits, "or.b64", quotient, quotient, 1)
	c.op("sub.u32", left, left, 1)
	c.when(c.test("setp.ne.u32", left, 0), "bra", again)
	if remainder {
		quotient = rest
	}
	c.op("mov.u64", result, quotient)
	c.bind(done)
	return result
}
