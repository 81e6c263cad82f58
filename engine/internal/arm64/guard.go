package arm64

import (
	"math/bits"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

// The registers of guarded code, which calls no native helper that could overwrite them.
const (
	guard       = top // the emit.Guard, which is also the top of the frames
	fuel    reg = 6
	address     = temp4 // of the access being checked
)

// callerRegs are kept for the caller, with temp2 standing for sp.
var callerRegs = []reg{19, 20, 21, 22, fp, bottom, lr, temp2}

// transfer stores registers to consecutive words of the guard with opStore, or loads them with opLoad.
func (c *compiler) transfer(code opcode, offset int32, registers ...reg) {
	for i, r := range registers {
		c.access(8, code, r, guard, offset+8*int32(i))
	}
}

func (c *compiler) setField(offset int32, value int64) {
	c.access(4, opStore, c.constant(4, temp, value), guard, offset)
}

func (c *compiler) GuardedEntry() {
	start, stop := c.NewLabel(), c.NewLabel()
	c.opImm(8, opAdd, temp2, sp, 0)
	c.transfer(opStore, emit.GuardCaller, callerRegs...)
	c.transfer(opLoad, emit.GuardRegs, regs[:]...)
	c.movImm(8, fuel, emit.Fuel)
	c.transfer(opLoad, emit.GuardSP, temp2)
	c.branchOnZero(8, opCbz, temp2, start)
	c.opImm(8, opAdd, sp, temp2, 0)
	c.opImm(8, opSub, bottom, fp, insn.StackSize)
	c.transfer(opLoad, emit.GuardPC, lr)
	c.word(opRet) // from the routine that paused

	c.Bind(start)
	c.opImm(8, opSub, sp, guard, emit.FramesSize)
	c.callMain()
	c.setField(emit.GuardStop, int64(emit.Exited))

	c.Bind(stop)
	c.transfer(opStore, emit.GuardRegs, regs[:]...)
	c.transfer(opStore, emit.GuardAddress, address)
	c.opImm(8, opAdd, temp2, sp, 0)
	c.transfer(opStore, emit.GuardSP, temp2)
	c.transfer(opStore, emit.GuardPC, lr)
	c.transfer(opLoad, emit.GuardCaller, callerRegs...)
	c.opImm(8, opAdd, sp, temp2, 0)
	c.word(opRet)

	for _, why := range emit.Stops {
		c.Bind(c.Routines.Stop[why])
		c.setField(emit.GuardStop, int64(why))
		c.jump(opB, stop)
	}
	for log := range c.Routines.Access {
		c.accessRoutine(int32(log))
	}
	c.Bind(c.Routines.Depth)
	c.opImm(8, opSub, temp2, guard, emit.FramesSize)
	c.op(8, opSubs, zr, bottom, temp2)
	c.branchIf(ls, c.Routines.Stop[insn.TooDeep])
	c.word(opRet)
}

func (c *compiler) accessRoutine(log int32) {
	allowed := c.NewLabel()
	c.Bind(c.Routines.Access[log])
	c.transfer(opLoad, emit.GuardMemory, temp2)
	c.transfer(opLoad, emit.GuardLimits+8*log, temp3)
	c.op(8, opSub, temp2, address, temp2)
	c.op(8, opSubs, zr, temp2, temp3)
	c.branchIf(lo, allowed)
	c.op(8, opSubs, zr, address, bottom)
	c.branchIf(lo, c.Routines.Stop[insn.BadAddress])
	c.opImm(8, opSub, temp2, guard, 1<<log)
	c.op(8, opSubs, zr, address, temp2)
	c.branchIf(hi, c.Routines.Stop[insn.BadAddress])
	c.Bind(allowed)
	c.word(opRet)
}

func (c *compiler) Check(at int, routine emit.Label) {
	c.setField(emit.GuardAt, int64(at))
	c.jump(opBl, routine)
}

func (c *compiler) CheckAccess(at int, in insn.Instruction) {
	c.opImm(8, opAdd, address, regs[in.Base()], int64(in.Off))
	c.Check(at, c.Routines.Access[bits.TrailingZeros8(in.Size)])
	if in.Op.IsAtomic() {
		c.opImm(4, opAnds, zr, address, int64(in.Size-1))
		c.branchIf(ne, c.Routines.Stop[insn.Misaligned])
	}
}

func (c *compiler) Charge(instructions int32) {
	resume := c.NewLabel()
	c.opImm(8, opSubs, fuel, fuel, int64(instructions))
	c.branchIf(lo, c.Cold(func() {
		c.jump(opBl, c.Routines.Stop[emit.Paused])
		c.jump(opB, resume)
	}))
	c.Bind(resume)
}
