package ptx

import (
	"fmt"

	"xtop/engine/internal/insn"
)

func (c *compiler) atomic(in insn.Instruction) {
	p, operand := c.pointer(in.Dst), c.read(in.Src, in.Size)
	var old string
	switch {
	case p.kind == stack || !c.LocalStack && p.kind == someStack:
		old = c.private(in, p, operand)
	case c.space(p) == "": // atomic instructions fault on the stack
		old = c.sized(in.Size, "mov.u", 0)
		shared, done := c.newLabel(), c.newLabel()
		c.when(not(c.test("isspacep.local", p.register)), "bra", shared)
		c.op(fmt.Sprint("mov.u", 8*in.Size), old, c.private(in, p, operand))
		c.op("bra", done)
		c.bind(shared)
		c.op(fmt.Sprint("mov.u", 8*in.Size), old, c.shared(in, p, operand))
		c.bind(done)
	default:
		old = c.shared(in, p, operand)
	}
	if r, ok := in.Writes(); ok {
		c.assign(r, in.Size, old)
	}
}

// private does an atomic operation on memory that no other thread sees, and returns the old value.
func (c *compiler) private(in insn.Instruction, p pointer, operand string) (old string) {
	if old = c.load(p, int(in.Off), int(in.Size)); in.Size == 4 {
		old = c.low(old)
	}
	result := operand
	if in.Op == insn.AtomicCmpXchg {
		result = c.sized(in.Size, "selp.b", operand, old, c.test(fmt.Sprint("setp.eq.u", 8*in.Size), old, c.read(insn.R0, in.Size)))
	} else if in.Op != insn.AtomicXchg {
		result = c.sized(in.Size, opcodes[in.Op], old, operand)
	}
	if in.Size == 4 {
		result = c.widen(result)
	}
	c.store(p, int(in.Off), int(in.Size), result)
	return old
}

// shared does an atomic operation on a map. The memory system takes those on one address in turn, so the lanes of a
// warp first add up what they can. It returns the old value, if the instruction fetches that.
func (c *compiler) shared(in insn.Instruction, p pointer, operand string) (old string) {
	address := c.double("add.u64", p.register, in.Off)
	opcode := c.scope() + ".global." + opcodes[in.Op]
	switch {
	case in.Op == insn.AtomicAdd && c.known.of(in.Src).kind == number:
		lanes := c.activeLanes()
		peers := lanes
		if p.kind != section {
			peers = c.word("match.any.sync.b64", address, lanes)
		}
		return c.addConstant(in.Size, at(address, 0), operand, lanes, peers, in.Fetch)
	case in.Op == insn.AtomicAdd && !in.Fetch && c.SM >= reduxSM:
		c.addVarying(in.Size, address, operand)
		return operand
	case in.Op == insn.AtomicCmpXchg:
		return c.sized(in.Size, "atom"+opcode, at(address, 0), c.read(insn.R0, in.Size), operand)
	case in.Fetch:
		return c.sized(in.Size, "atom"+opcode, at(address, 0), operand)
	}
	c.op(fmt.Sprint("red", opcode, 8*in.Size), at(address, 0), operand)
	return operand
}

func (c *compiler) activeLanes() string { return c.word("activemask.b32") }

// rank returns how many of some lanes come before this one.
func (c *compiler) rank(lanes string) string {
	return c.word("popc.b32", c.word("and.b32", lanes, c.word("mov.u32", "%lanemask_lt")))
}

// isFirst returns a predicate that holds in the lowest of some lanes.
func (c *compiler) isFirst(lanes string) string {
	return c.test("setp.eq.u32", c.word("and.b32", lanes, c.word("mov.u32", "%lanemask_lt")), 0)
}

// fromFirst returns a word as the first of this lane's peers has it. All the lanes must ask.
func (c *compiler) fromFirst(word, lanes, peers string) string {
	return c.word("shfl.sync.idx.b32", word, c.word("clz.b32", c.word("brev.b32", peers)), 31, lanes)
}

// addConstant has the first of each group of peers, which share an address, add for them all.
func (c *compiler) addConstant(size uint8, address, operand, lanes, peers string, fetch bool) (old string) {
	times := func(count string) string {
		if size == 8 {
			count = c.widen(count)
		}
		return c.sized(size, "mul.lo.u", operand, count)
	}
	first, total := c.isFirst(peers), times(c.word("popc.b32", peers))
	opcode := fmt.Sprint(c.scope(), ".global.add.u", 8*size)
	if !fetch {
		c.when(first, "red"+opcode, address, total)
		return operand
	}
	old = c.sized(size, "mov.u", 0)
	c.when(first, "atom"+opcode, old, address, total)
	if size == 8 {
		old = c.join(c.fromFirst(c.low(old), lanes, peers), c.fromFirst(c.low(c.double("shr.u64", old, 32)), lanes, peers))
	} else {
		old = c.fromFirst(old, lanes, peers)
	}
	return c.sized(size, "add.u", old, times(c.rank(peers)))
}

// addVarying has one lane add for all if they all have the same address.
func (c *compiler) addVarying(size uint8, address, operand string) {
	lanes := c.activeLanes()
	together := c.test("setp.ne.u32", c.word("match.all.sync.b64", address, lanes), 0)
	var total string
	if size == 4 {
		total = c.word("redux.sync.add.u32", operand, lanes)
	} else {
		const pieceBits = 22 // redux adds only words, and 32 such pieces cannot overflow one
		total = c.double("mov.u64", 0)
		for shift := 0; shift < 64; shift += pieceBits {
			piece := c.word("and.b32", c.low(c.double("shr.u64", operand, shift)), 1<<pieceBits-1)
			c.op("add.u64", total, total, c.double("shl.b64", c.widen(c.word("redux.sync.add.u32", piece, lanes)), shift))
		}
	}
	adds := c.test("or.pred", c.isFirst(lanes), c.test("not.pred", together))
	c.when(adds, fmt.Sprint("red", c.scope(), ".global.add.u", 8*size), at(address, 0), c.sized(size, "selp.b", total, operand, together))
}

// count adds one for each lane to a counter of 64 bits.
func (c *compiler) count(address string) {
	lanes := c.activeLanes()
	c.addConstant(8, address, "1", lanes, lanes, false)
}
