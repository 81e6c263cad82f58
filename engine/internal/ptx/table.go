package ptx

import (
	"github.com/cilium/ebpf"

	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
)

// maxUpdate is the size in bytes of the largest value that can be replaced or deleted, which is done without a loop.
const maxUpdate = 4096

// The flags of an update.
const (
	onlyNew      = 1
	onlyExisting = 2
)

func (c *compiler) lookup(m *gpumaps.Map) {
	if m.Kind != gpumaps.Hash {
		address, exists := c.element(m)
		c.op("selp.b64", result, address, 0, exists)
		return
	}
	c.op("mov.u64", result, 0)
	missing := c.newLabel()
	live, existed := c.find(m, "", missing)
	c.op("selp.b64", result, c.double("add.u64", live, 8), 0, c.test("setp.ne.u64", existed, 0))
	c.bind(missing)
}

func (c *compiler) loadShared(base string, offset int) string {
	return c.double("ld"+c.scope()+".global.u64", at(base, offset))
}

// element returns the address of this thread's value for the key in r2, and whether it has one.
func (c *compiler) element(m *gpumaps.Map) (address, exists string) {
	index := c.gather(c.pointer(insn.R2), 0, 4)
	exists = c.test("setp.lt.u32", c.low(index), m.MaxEntries)
	if m.Kind != gpumaps.Array {
		number := c.warpIndex
		if m.Kind == gpumaps.ThreadArray {
			number = c.threadIndex
		}
		own := number()
		fits := c.test("setp.lt.u64", own, m.Copies)
		c.when(not(fits), "st.global.u32", c.header(m, gpumaps.Lost), 1)
		index, exists = c.double("mad.lo.u64", index, m.Copies, own), c.test("and.pred", exists, fits)
	}
	// Where the value exists its index fits a word, as the block has fewer than 2^32 slots.
	return c.double("mad.wide.u32", c.low(index), m.Stride, c.values(m)), exists
}

// find returns the address of the word after the key in the slot for r2, and that word, or goes to missing.
// The lanes for which the predicate claims holds take a free slot for a key that has none.
func (c *compiler) find(m *gpumaps.Map, claims string, missing label) (live, existed string) {
	mix := func(h string) string { return c.word("xor.b32", h, c.word("shr.u32", h, gpumaps.HashShift)) }
	hash, key := c.word("mov.u32", 0), make([]string, m.KeyWords)
	for i := range key {
		part := c.gather(c.pointer(insn.R2), 4*i, min(4, int(m.KeySize)-4*i))
		key[i] = c.double("or.b64", part, uint64(gpumaps.KeyMark))
		hash = mix(c.word("mul.lo.u32", c.word("xor.b32", hash, c.low(part)), uint64(gpumaps.HashA)))
	}
	index := mix(c.word("mul.lo.u32", hash, uint64(gpumaps.HashB)))
	last, next, found := c.word("add.u32", index, min(m.Slots, gpumaps.MaxProbes)), c.newLabel(), c.newLabel()

	again := c.loop()
	slot := c.double("mad.wide.u32", c.word("and.b32", index, m.Slots-1), m.Stride, c.values(m))
	var words []string // all loaded at once, to wait for memory only once
	for i := range m.KeyWords + 1 {
		words = append(words, c.loadShared(slot, 8*i))
	}
	for i, word := range key {
		held := words[i]
		if claims != "" {
			c.only(c.test("and.pred", claims, c.test("setp.eq.u64", held, 0)), func() {
				c.op("atom"+c.scope()+".global.cas.b64", held, at(slot, 8*i), 0, word)
				c.op("selp.b64", held, word, held, c.test("setp.eq.u64", held, 0))
			})
		}
		c.when(c.test("setp.eq.u64", held, 0), "bra", missing) // a key is never past a word that it could have had
		c.when(c.test("setp.ne.u64", held, word), "bra", next)
	}
	c.op("bra", found)
	c.bind(next)
	c.op("add.u32", index, index, 1)
	c.when(c.test("setp.ne.u32", index, last), "bra", again)
	c.op("bra", missing)
	c.bind(found)
	return c.double("add.u64", slot, 8*m.KeyWords), words[m.KeyWords]
}

func (c *compiler) fitsUpdate(m *gpumaps.Map) bool {
	if m.ValueSize > maxUpdate {
		c.fail("on the GPU, a value of more than %d bytes can be changed only in place", maxUpdate)
	}
	return m.ValueSize <= maxUpdate
}

// refuse has the lanes whose predicate holds return an error number and go to done.
func (c *compiler) refuse(predicate string, errno int, done label) {
	c.when(predicate, "mov.u64", result, errno)
	c.when(predicate, "bra", done)
}

func (c *compiler) update(m *gpumaps.Map) {
	if !c.fitsUpdate(m) {
		return
	}
	flags, done := register(insn.R4), c.newLabel()
	c.op("mov.u64", result, 0)
	if m.Kind == gpumaps.Hash || m.Type == ebpf.Array { // bpftime's arrays ignore the flags
		c.refuse(c.test("setp.gt.u64", flags, onlyExisting), errInvalid, done)
	}
	if m.Kind == gpumaps.Hash {
		c.updateHashed(m, done)
	} else {
		address, exists := c.element(m)
		c.refuse(not(exists), errTooBig, done)
		if m.Type == ebpf.Array {
			c.refuse(c.test("setp.eq.u64", flags, onlyNew), errExists, done)
		}
		c.copyAll(address, 0, c.pointer(insn.R3), int(m.ValueSize))
	}
	c.bind(done)
}

func (c *compiler) updateHashed(m *gpumaps.Map, done label) {
	flags, missing, replace := register(insn.R4), c.newLabel(), c.newLabel()
	creates := c.test("setp.ne.u64", flags, onlyExisting)
	live, existed := c.find(m, creates, missing)
	c.when(c.test("and.pred", creates, c.test("setp.eq.u64", existed, 0)), "atom"+c.scope()+".global.exch.b64", existed, at(live, 0), 1)
	isNew := c.test("setp.eq.u64", existed, 0)
	c.refuse(c.test("and.pred", isNew, c.test("not.pred", creates)), errNoEntry, done)
	c.when(c.test("setp.ne.u64", flags, onlyNew), "bra", replace)
	c.refuse(not(isNew), errExists, done)
	// Those who lost the race do not wait for the first value, and may have added to the zeros already.
	c.eachWord(c.pointer(insn.R3), int(m.ValueSize), func(offset int, word string) {
		c.when(c.test("setp.ne.u64", word, 0), "red"+c.scope()+".global.add.u64", at(live, 8+offset), word)
	})
	c.op("bra", done)

	c.bind(replace)
	c.copyAll(live, 8, c.pointer(insn.R3), int(m.ValueSize))
	c.op("bra", done)

	c.bind(missing)
	c.refuse(not(creates), errNoEntry, done)
	c.count(c.header(m, gpumaps.Lost))
	c.op("mov.u64", result, errTooBig)
}

func (c *compiler) delete(m *gpumaps.Map) {
	if m.Kind != gpumaps.Hash || !c.fitsUpdate(m) {
		c.op("mov.u64", result, errInvalid)
		return
	}
	done := c.newLabel()
	c.op("mov.u64", result, errNoEntry)
	live, existed := c.find(m, "", done)
	c.when(c.test("setp.eq.u64", existed, 0), "bra", done)
	for offset := 0; offset < int(m.ValueSize); offset += 8 {
		c.op("st.global.u64", at(live, 8+offset), 0)
	}
	existed = c.double("atom.release.gpu.global.exch.b64", at(live, 0), 0)
	c.op("selp.b64", result, errNoEntry, 0, c.test("setp.eq.u64", existed, 0))
	c.bind(done)
}
