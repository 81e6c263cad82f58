package ptx

import (
	"xtop/engine/internal/abi"
	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
)

// A reservation is a lane's slot in a ring, if the predicate granted holds.
type reservation struct {
	granted  string
	record   string // its address
	sequence string // the high half of its header
}

// reserve has one lane ask for all. Room is granted before positions are, because a position cannot be given back.
func (c *compiler) reserve(m *gpumaps.Map) reservation {
	lanes := c.activeLanes()
	count, granted, position := c.word("popc.b32", lanes), c.word("mov.u32", 0), c.word("mov.u32", 0)
	atomic, admitted := c.scope()+".global.add.u32", c.header(m, gpumaps.Admitted)
	c.only(c.isFirst(lanes), func() {
		limit := c.word("add.u32", c.word("ld.relaxed.sys.global.u32", c.header(m, gpumaps.Tail)), m.Slots)
		room := func(taken string) string { return c.word("max.s32", c.word("sub.u32", limit, taken), 0) }
		c.only(c.test("setp.ne.u32", room(c.word("ld"+c.scope()+".global.u32", admitted)), 0), func() {
			c.op("min.u32", granted, count, room(c.word("atom"+atomic, admitted, count)))
			c.when(c.test("setp.ne.u32", granted, count), "red"+atomic, admitted, c.word("sub.u32", granted, count))
			c.op("atom"+atomic, position, c.header(m, gpumaps.Head), granted)
		})
		lost := c.widen(c.word("sub.u32", count, granted))
		c.when(c.test("setp.ne.u64", lost, 0), "red"+c.scope()+".global.add.u64", c.header(m, gpumaps.Lost), lost)
	})
	rank := c.rank(lanes)
	position = c.word("add.u32", c.fromFirst(position, lanes, lanes), rank)
	slot := c.double("mad.wide.u32", c.word("and.b32", position, m.Slots-1), m.Stride, c.values(m))
	return reservation{
		granted:  c.test("setp.lt.u32", rank, c.fromFirst(granted, lanes, lanes)),
		record:   c.double("add.u64", slot, 8),
		sequence: c.word("add.u32", position, 1),
	}
}

// publish shows a record to the host, after all that this thread wrote before.
func (c *compiler) publish(record, header string) {
	c.op("st.release.gpu.global.u64", at(record, -8), header)
}

// send publishes a record that fill writes, or returns full.
func (c *compiler) send(m *gpumaps.Map, length string, full int, fill func(record string)) {
	r := c.reserve(m)
	c.only(r.granted, func() {
		fill(r.record)
		c.publish(r.record, c.join(length, r.sequence))
	})
	c.op("selp.b64", result, 0, full, r.granted)
}

func (c *compiler) reserveRecord(m *gpumaps.Map) {
	r := c.reserve(m)
	length := c.word("or.b32", c.read(insn.R2, 4), uint64(gpumaps.Busy))
	c.when(r.granted, "st.global.u64", at(r.record, -8), c.join(length, r.sequence))
	c.op("selp.b64", result, r.record, 0, r.granted)
}

func (c *compiler) finishRecord(flags uint64) {
	record := register(insn.R1)
	header := c.double("and.b64", c.double("ld.global.u64", at(record, -8)), ^uint64(gpumaps.Busy))
	c.publish(record, c.double("or.b64", header, flags))
}

// output sends the bytes that r and the register after it describe.
func (c *compiler) output(m *gpumaps.Map, r insn.Reg, full int) {
	c.send(m, c.read(r+1, 4), full, func(record string) {
		c.copyOut(record, 0, r, min(c.Facts.BytesAt[c.step.at], int(m.Stride)-8))
	})
}

func (c *compiler) outputEvent(m *gpumaps.Map) {
	const bpftimeFull = 2
	if m.Type == abi.GPURing {
		c.output(m, insn.R4, bpftimeFull)
	} else {
		c.output(m, insn.R4, errNoSpace)
	}
}

// printk leaves the formatting to the host. Any argument may turn out to be for %s, so it copies what it can of those
// that point to the stack or to a global variable.
func (c *compiler) printk() {
	most := c.Facts.BytesAt[c.step.at]
	if most > gpumaps.MaxFormat {
		c.fail("on the GPU, a format has at most %d bytes", gpumaps.MaxFormat)
		return
	}
	c.send(c.Layout.Prints, c.word("mov.u32", gpumaps.PrintSize), errAgain, func(record string) {
		c.copyOut(record, gpumaps.PrintFormat, insn.R1, most)
		flags := 0
		for i := range 3 {
			argument := c.pointer(insn.R3 + insn.Reg(i))
			c.op("st.global.u64", at(record, gpumaps.PrintArgs+8*i), argument.register)
			if c.copyText(record, gpumaps.PrintTexts+i*gpumaps.MaxText, argument, gpumaps.MaxText) {
				flags |= 1 << i
			}
		}
		c.op("st.global.u64", at(record, gpumaps.PrintFlags), c.join(c.word("mov.u32", flags), c.read(insn.R2, 4)))
	})
}

func (c *compiler) puts() {
	c.send(c.Layout.Prints, c.word("mov.u32", gpumaps.PrintSize), errAgain, func(record string) {
		if !c.copyText(record, gpumaps.PrintFormat, c.pointer(insn.R1), gpumaps.MaxFormat) {
			c.fail("the text must be at a fixed place on the stack or in a global variable")
		}
		c.op("st.global.u64", at(record, gpumaps.PrintFlags), uint64(gpumaps.MaxFormat<<32|gpumaps.PrintVerbatim))
	})
}

// copyText copies up to room bytes from a pointer whose extent is known, and ends fewer than that with a 0.
func (c *compiler) copyText(to string, offset int, from pointer, room int) bool {
	extent, known := c.extent(from)
	if c.copyAll(to, offset, from, min(extent, room)); known && extent < room {
		c.op("st.global.u8", at(to, offset+extent), 0)
	}
	return known
}
