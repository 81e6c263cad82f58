package ptx

import (
	"slices"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
)

var result = register(insn.R0)

var specials = map[asm.BuiltinFunc]string{abi.FnSMID: "%smid", abi.FnWarpID: "%warpid", abi.FnLaneID: "%laneid"}

func (c *compiler) helper(in insn.Instruction) {
	switch id := asm.BuiltinFunc(in.Imm); id {
	case asm.FnMapLookupElem:
		c.withMap(insn.R1, c.lookup)
	case asm.FnMapUpdateElem:
		c.withMap(insn.R1, c.update)
	case asm.FnMapDeleteElem:
		c.withMap(insn.R1, c.delete)

	case asm.FnRingbufReserve:
		c.withMap(insn.R1, c.reserveRecord)
	case asm.FnRingbufSubmit:
		c.finishRecord(0)
	case asm.FnRingbufDiscard:
		c.finishRecord(gpumaps.Discarded)
	case asm.FnRingbufOutput:
		c.withMap(insn.R1, func(m *gpumaps.Map) { c.output(m, insn.R2, errAgain) })
	case asm.FnPerfEventOutput:
		c.withMap(insn.R2, c.outputEvent)
	case asm.FnTracePrintk:
		c.printk()
	case abi.FnPuts:
		c.puts()

	case abi.FnBlockIdx, abi.FnBlockDim, abi.FnThreadIdx, abi.FnGridDim:
		for i, axis := range []string{".x", ".y", ".z"} {
			c.store(c.pointer(insn.R1+insn.Reg(i)), 0, 8, c.widen(c.special(coordinates[id]+axis)))
		}
		c.op("mov.u64", result, 0)
	case abi.FnSMID, abi.FnWarpID, abi.FnLaneID:
		c.assign(insn.R0, 4, c.special(specials[id]))
	case abi.FnBlockIndex:
		c.assign(insn.R0, 4, c.linear("%ctaid", "%nctaid"))
	case abi.FnWarpIndex:
		c.assign(insn.R0, 8, c.warpIndex())
	case abi.FnThreadIndex:
		c.assign(insn.R0, 8, c.threadIndex())
	case abi.FnActiveLanes:
		c.assign(insn.R0, 4, c.activeLanes())
	case abi.FnIsFirstLane:
		c.op("selp.b64", result, 1, 0, c.isFirst(c.activeLanes()))
	case abi.FnLanesWith:
		c.assign(insn.R0, 4, c.word("match.any.sync.b64", register(insn.R1), c.activeLanes()))
	case abi.FnFromLane:
		c.fromLane()
	case abi.FnKernelID:
		c.usesKernel = true
		c.op("mov.u64", result, kernelID)
	case asm.FnKtimeGetNs:
		offset := c.double("ld.relaxed.sys.global.u64", c.header(c.Layout.Clock, gpumaps.ClockOffset))
		c.op("add.u64", result, c.double("mov.u64", "%globaltimer"), offset)
	case abi.FnGridID:
		c.op("mov.u64", result, "%gridid")
	case abi.FnGlobalTimer:
		c.op("mov.u64", result, "%globaltimer")
	case asm.FnGetCurrentPidTgid:
		c.op("mov.u64", result, uint64(c.PID)<<32|uint64(c.PID))

	case abi.FnMembar:
		c.op("membar.sys")
		c.op("mov.u64", result, 0)
	case abi.FnDelay:
		c.delay()
	default:
		panic("BUG: the GPU's profile has a helper that its back end lacks")
	}
}

func (c *compiler) special(name string) string { return c.word("mov.u32", name) }

func (c *compiler) fromLane() {
	lanes, wanted, value := c.activeLanes(), c.low(c.double("min.u64", register(insn.R2), 32)), register(insn.R1)
	present := c.test("setp.ne.u32", c.word("and.b32", c.word("shr.u32", lanes, wanted), 1), 0)
	lane := c.word("selp.b32", wanted, c.special("%laneid"), present)
	shuffle := func(half string) string { return c.word("shfl.sync.idx.b32", c.low(half), lane, 31, lanes) }
	c.op("mov.u64", result, c.join(shuffle(value), shuffle(c.double("shr.u64", value, 32))))
}

// linear numbers a thread in its block or a block in its grid, with x varying fastest.
func (c *compiler) linear(index, size string) string {
	row := c.word("mad.lo.u32", c.special(index+".z"), c.special(size+".y"), c.special(index+".y"))
	return c.word("mad.lo.u32", row, c.special(size+".x"), c.special(index+".x"))
}

func (c *compiler) warpIndex() string {
	threads := c.word("mul.lo.u32", c.word("mul.lo.u32", c.special("%ntid.x"), c.special("%ntid.y")), c.special("%ntid.z"))
	perBlock := c.word("shr.u32", c.word("add.u32", threads, 31), 5)
	return c.double("mad.wide.u32", c.linear("%ctaid", "%nctaid"), perBlock, c.widen(c.word("shr.u32", c.linear("%tid", "%ntid"), 5)))
}

// threadIndex numbers threads as bpftime does: by their coordinates in the whole grid, not block by block.
func (c *compiler) threadIndex() string {
	index := c.double("mov.u64", 0)
	for _, axis := range []string{".z", ".y", ".x"} {
		size := c.special("%ntid" + axis)
		position := c.double("mad.wide.u32", c.special("%ctaid"+axis), size, c.widen(c.special("%tid"+axis)))
		index = c.double("mad.lo.u64", index, c.double("mul.wide.u32", c.special("%nctaid"+axis), size), position)
	}
	return index
}

// delay watches the clock, since nanosleep may take anything up to twice its argument. The short sleeps leave the
// scheduler to other warps, as a stalled load does. A clock that stands still ends it too.
func (c *compiler) delay() {
	const mostRounds = abi.GPUMaxDelay / 8
	start, length := c.special("%globaltimer_lo"), c.low(c.double("min.u64", register(insn.R1), abi.GPUMaxDelay))
	rounds, done := c.word("mov.u32", 0), c.newLabel()
	again := c.loop()
	c.when(c.test("setp.ge.u32", c.word("sub.u32", c.special("%globaltimer_lo"), start), length), "bra", done)
	c.op("nanosleep.u32", 16)
	c.op("add.u32", rounds, rounds, 1)
	c.when(c.test("setp.lt.u32", rounds, mostRounds), "bra", again)
	c.bind(done)
	c.op("mov.u64", result, 0)
}

// withMap writes a helper for the map in r, or for each that r may hold.
func (c *compiler) withMap(r insn.Reg, write func(*gpumaps.Map)) {
	candidates := c.Facts.MapsAt[c.step.at]
	if known := c.known.of(r); known.kind == handle && slices.Contains(candidates, known.m) {
		write(c.Layout.Maps[known.m])
		return
	}
	done := c.newLabel()
	for _, source := range candidates[1:] {
		c.only(c.test("setp.eq.u64", register(r), slices.Index(c.program.Maps, source)), func() {
			write(c.Layout.Maps[source])
			c.op("bra", done)
		})
	}
	write(c.Layout.Maps[candidates[0]])
	c.bind(done)
}
