package amd64

import (
	"math/bits"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

// The registers of guarded code.
const (
	guard   = r12 // the emit.Guard, which is also the top of the frames
	fuel    = r9
	address = rdx // of the access being checked
)

// callerRegs are kept for the caller. The guard is last, since the others are loaded through it.
var callerRegs = []reg{rbx, rbp, r13, r14, r15, rsp, guard}

// transfer stores registers to consecutive words with opMov, or loads them with opMovFrom.
func (c *compiler) transfer(code opcode, base reg, offset int32, registers ...reg) {
	for i, r := range registers {
		c.op(8, code, r, mem(base, offset+8*int32(i)))
	}
}

func (c *compiler) GuardedEntry() {
	start, stop := c.NewLabel(), c.NewLabel()
	c.transfer(opMov, r9, emit.GuardCaller, callerRegs...)
	c.mov(8, guard, r9)
	c.transfer(opMovFrom, guard, emit.GuardRegs, regs[:]...)
	c.movImm(8, fuel, emit.Fuel)
	c.opImm(8, opCmp, mem(guard, emit.GuardSP), 0)
	c.jump(equal, start)
	c.transfer(opMovFrom, guard, emit.GuardSP, rsp)
	c.Bytes(codeRet) // from the routine that paused

	c.Bind(start)
	c.lea(rsp, mem(guard, -emit.FramesSize))
	c.lea(rbp, mem(guard, insn.StackSize))
	c.call(c.Main())
	c.storeImm(4, mem(guard, emit.GuardStop), int64(emit.Exited))

	c.Bind(stop)
	c.transfer(opMov, guard, emit.GuardRegs, regs[:]...)
	c.transfer(opMov, guard, emit.GuardAddress, address)
	c.transfer(opMov, guard, emit.GuardSP, rsp)
	c.transfer(opMovFrom, guard, emit.GuardCaller, callerRegs...)
	c.Bytes(codeRet)

	for _, why := range emit.Stops {
		c.Bind(c.Routines.Stop[why])
		c.storeImm(4, mem(guard, emit.GuardStop), int64(why))
		c.jump(always, stop)
	}
	for log := range c.Routines.Access {
		c.accessRoutine(int32(log))
	}
	c.Bind(c.Routines.Depth)
	c.lea(rcx, mem(guard, insn.StackSize-emit.FramesSize))
	c.op(8, opCmp, rcx, direct(rbp))
	c.jump(belowEqual, c.Routines.Stop[insn.TooDeep])
	c.Bytes(codeRet)
}

func (c *compiler) accessRoutine(log int32) {
	allowed := c.NewLabel()
	c.Bind(c.Routines.Access[log])
	c.mov(8, rcx, address)
	c.op(8, opSubFrom, rcx, mem(guard, emit.GuardMemory))
	c.op(8, opCmpFrom, rcx, mem(guard, emit.GuardLimits+8*log))
	c.jump(below, allowed)
	c.lea(rcx, mem(rbp, -insn.StackSize))
	c.op(8, opCmp, rcx, direct(address))
	c.jump(below, c.Routines.Stop[insn.BadAddress])
	c.lea(rcx, mem(guard, -1<<log))
	c.op(8, opCmp, rcx, direct(address))
	c.jump(above, c.Routines.Stop[insn.BadAddress])
	c.Bind(allowed)
	c.Bytes(codeRet)
}

func (c *compiler) Check(at int, routine emit.Label) {
	c.storeImm(4, mem(guard, emit.GuardAt), int64(at))
	c.call(routine)
}

func (c *compiler) CheckAccess(at int, in insn.Instruction) {
	c.lea(address, mem(regs[in.Base()], in.Off))
	c.Check(at, c.Routines.Access[bits.TrailingZeros8(in.Size)])
	if in.Op.IsAtomic() {
		c.testImm(4, address, int64(in.Size-1))
		c.jump(notEqual, c.Routines.Stop[insn.Misaligned])
	}
}

func (c *compiler) Charge(instructions int32) {
	resume := c.NewLabel()
	c.opImm(8, opSub, direct(fuel), int64(instructions))
	c.jump(below, c.Cold(func() {
		c.call(c.Routines.Stop[emit.Paused])
		c.jump(always, resume)
	}))
	c.Bind(resume)
}
