package arm64

import (
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

const opBtiC, opAdrp opcode = 0xd503245f, 0x90000000

func (c *compiler) Export(e emit.Export) {
	const second reg = 1
	entry := c.NewLabel()
	c.word(opBtiC) // a no-op before ARMv8.5
	if e.Lent {
		c.opImm(8, opAdd, top, second, emit.FramesSize)
		c.branchOnZero(8, opCbnz, second, entry)
	}
	c.push(zr, lr)
	for _, step := range e.Steps() {
		c.opImm(8, opSub, sp, sp, step)
		c.access(8, opStore, zr, sp, 0)
	}
	c.opImm(8, opAdd, top, sp, 0)
	c.opImm(8, opAdd, top, top, int64(e.Frames))
	for at := int32(0); c.Threaded && at < e.Zeroed; at += 8 {
		c.access(8, opStore, zr, top, at)
	}
	c.jump(opBl, entry)
	for _, step := range e.Steps() {
		c.opImm(8, opAdd, sp, sp, step)
	}
	c.pop(zr, lr)
	c.word(opRet)
	c.Bind(entry)
}

// Relocated emits one instruction for the page, and one for the offset in it.
func (c *compiler) Relocated(dst insn.Reg, indirect bool) {
	r := regs[dst]
	c.word(opAdrp | opcode(r))
	if indirect {
		c.access(8, opLoad, r, r, 0)
	} else {
		c.opImm(8, opAdd, r, r, 0)
	}
}
