package ptx

import (
	"encoding/binary"
	"fmt"

	"xtop/engine/internal/insn"
)

// A pointer is a register with an address, and what is known of that.
type pointer struct {
	register string
	value
}

func (c *compiler) pointer(r insn.Reg) pointer { return pointer{register(r), c.known.of(r)} }

// scope names the threads whose writes a load or an atomic operation must see.
func (c *compiler) scope() string {
	if c.HostMaps {
		return ".relaxed.sys"
	}
	return ".relaxed.gpu"
}

// space returns the state space that p points into. The assembler finds out for itself where it is the stack.
func (c *compiler) space(p pointer) string {
	if c.LocalStack && p.kind != section {
		return ""
	}
	return ".global"
}

// inRegister finds the part of a register that stands for some bytes of the stack, unless they are in memory.
func (c *compiler) inRegister(p pointer, offset, size int) (slot string, shift int, ok bool) {
	if c.LocalStack || !p.mayBeStack() {
		return "", 0, false
	}
	start := p.n + int64(offset)
	if p.kind == someStack || start&7+int64(size) > 8 || start < int64(-c.flat.stackBytes) || start >= int64(8*c.ContextWords) {
		c.needsLocal = true
		return "", 0, false
	}
	c.slots[int(start>>3)] = true
	return slotRegister(int(start >> 3)), 8 * int(start&7), true
}

// load returns a register with size bytes, extended with zeros.
func (c *compiler) load(p pointer, offset, size int) string {
	if slot, shift, ok := c.inRegister(p, offset, size); ok {
		return c.double("and.b64", c.double("shr.u64", slot, shift), ones(size))
	}
	if start := p.n + int64(offset); p.kind == section && p.m.Frozen && start >= 0 && start <= int64(len(p.m.Data)-size) {
		var word [8]byte
		copy(word[:], p.m.Data[start:][:size])
		return c.double("mov.u64", binary.LittleEndian.Uint64(word[:]))
	}
	if c.Facts == nil && size > 1 {
		return c.gather(p, offset, size)
	}
	// A plain load could be served for ever from the SM's own cache.
	order := c.scope()
	if p.kind == stack {
		order = ""
	} else if c.space(p) == "" {
		order = ".volatile" // the only order that an address on the stack may have
	}
	return c.double(fmt.Sprintf("ld%s%s.u%d", order, c.space(p), 8*size), at(p.register, offset))
}

// gather loads up to 8 bytes that may be unaligned, in the widest pieces that are known to be safe.
func (c *compiler) gather(p pointer, offset, size int) string {
	result := c.double("mov.u64", 0)
	for done := 0; done < size; {
		piece := 1
		if c.Facts != nil && (p.kind == stack || p.kind == section) {
			for piece = 8; piece > size-done || (p.n+int64(offset+done))%int64(piece) != 0; {
				piece /= 2
			}
		}
		c.op("or.b64", result, result, c.double("shl.b64", c.load(p, offset+done, piece), 8*done))
		done += piece
	}
	return result
}

// store writes the low size bytes of a register of 64 bits.
func (c *compiler) store(p pointer, offset, size int, from string) {
	slot, shift, ok := c.inRegister(p, offset, size)
	switch {
	case ok && size == 8:
		c.op("mov.u64", slot, from)
	case ok:
		kept := c.double("and.b64", slot, ^(ones(size) << shift))
		c.op("or.b64", slot, kept, c.double("shl.b64", c.double("and.b64", from, ones(size)), shift))
	case c.Facts == nil && size > 1:
		for i := range size {
			c.store(p, offset+i, 1, c.double("shr.u64", from, 8*i))
		}
	default:
		c.op(fmt.Sprintf("st%s.u%d", c.space(p), 8*size), at(p.register, offset), from)
	}
}

// eachWord calls use with each 8 of size bytes at p, the last of them extended with zeros.
func (c *compiler) eachWord(p pointer, size int, use func(offset int, word string)) {
	for offset := 0; offset < size; offset += 8 {
		use(offset, c.gather(p, offset, min(8, size-offset)))
	}
}

// extent returns how many bytes can be read from p without leaving the stack or its section, if that is known.
func (c *compiler) extent(p pointer) (bytes int, known bool) {
	switch {
	case p.kind == stack && p.n >= int64(-c.flat.stackBytes) && p.n <= int64(8*c.ContextWords):
		return 8*c.ContextWords - int(p.n), true
	case p.kind == section && p.n >= 0 && p.n <= int64(len(p.m.Data)):
		return len(p.m.Data) - int(p.n), true
	}
	return 0, false
}

// copyOut copies a helper's input, in r and the size after it, to aligned memory with room for most bytes.
// It may copy more than the size.
func (c *compiler) copyOut(to string, offset int, r insn.Reg, most int) {
	from := c.pointer(r)
	if size := c.known.of(r + 1); size.kind == number {
		most = int(min(uint64(most), uint64(size.n)))
	}
	if extent, known := c.extent(from); known {
		c.copyAll(to, offset, from, min(most, extent))
		return
	}
	size, index, done := c.double("min.u64", register(r+1), most), c.double("mov.u64", 0), c.newLabel()
	again := c.loop()
	c.when(c.test("setp.ge.u64", index, size), "bra", done)
	char := c.load(pointer{c.double("add.u64", from.register, index), vague(from.value, value{})}, 0, 1)
	c.op("st.global.u8", at(c.double("add.u64", to, index), offset), char)
	c.op("add.u64", index, index, 1)
	c.op("bra", again)
	c.bind(done)
}

// copyAll copies size bytes to aligned memory, and fills the last word there with zeros.
func (c *compiler) copyAll(to string, offset int, from pointer, size int) {
	c.eachWord(from, size, func(i int, word string) { c.op("st.global.u64", at(to, offset+i), word) })
}
