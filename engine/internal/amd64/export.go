package amd64

import (
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

func (c *compiler) Export(e emit.Export) {
	entry := c.NewLabel()
	c.Bytes(0xf3, 0x0f, 0x1e, 0xfa) // endbr64
	if e.Lent {
		c.lea(r9, mem(rsi, emit.FramesSize))
		c.op(8, opTest, rsi, direct(rsi))
		c.jump(notEqual, entry)
	}
	c.movImm(8, rax, 0)
	c.push(rax) // for alignment
	for _, step := range e.Steps() {
		c.opImm(8, opSub, direct(rsp), step)
		c.op(8, opMov, rax, mem(rsp, 0))
	}
	c.lea(r9, mem(rsp, e.Frames))
	for at := int32(0); c.Threaded && at < e.Zeroed; at += 8 {
		c.op(8, opMov, rax, mem(r9, at))
	}
	c.call(entry)
	c.opImm(8, opAdd, direct(rsp), int64(e.Frames+e.Thread+8))
	c.Bytes(codeRet)
	c.Bind(entry)
}

// Relocated emits 7 bytes, of which the last 4 are the distance from their end.
func (c *compiler) Relocated(dst insn.Reg, indirect bool) {
	code := opLea
	if indirect {
		code = opMovFrom
	}
	c.Bytes(appendInt32(fromRIP(code, regs[dst]), 0)...)
}
