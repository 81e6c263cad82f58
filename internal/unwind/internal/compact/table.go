// Package compact reads Mach-O's __unwind_info, for x86-64 and arm64, and gives the rows that DWARF would.
//
// The section is an index of pages, each a sorted list of addresses with a 32-bit encoding: how the function's frame
// lies once it is built, or that __eh_frame describes it. A regular page has the encodings in place. A compressed one
// has numbers, of the section's common encodings and then of its own. Neighbours with one encoding share an entry.
package compact

import (
	"encoding/binary"
	"sort"

	"xtop/internal/unwind/internal/cfi"
)

var le = binary.LittleEndian

// A Table is the unwind information of one image. It is not safe for concurrent use.
type Table struct {
	cpu        *CPU
	read       cfi.Reader
	base       uint64 // the image's header, which addresses count from
	addr, size uint64
	dwarf      *cfi.Section
	code       window
}

// New returns the table of the section of size bytes at addr, which may be empty, as may dwarf, the image's __eh_frame.
func New(cpu *CPU, read cfi.Reader, base, addr, size uint64, dwarf *cfi.Section) *Table {
	return &Table{cpu: cpu, read: read, base: base, addr: addr, size: size, dwarf: dwarf}
}

// Row returns the row for pc, which lies in a call if returned is set, and else is the running instruction.
func (t *Table) Row(pc uint64, returned bool) (cfi.Row, bool) {
	row, ok := t.built(pc)
	if returned || ok && (row.Signal || row.CFA.Kind != cfi.InRegister) {
		return row, ok
	}
	if exact, found := t.lookAhead(pc); found {
		return exact, true
	}
	return row, ok
}

// built returns the row of the function at pc with its frame built.
func (t *Table) built(pc uint64) (cfi.Row, bool) {
	if e, ok := t.find(pc); ok {
		if row, ok := t.cpu.row(e, t.read); ok {
			return row, true
		}
	}
	return t.dwarf.Row(pc)
}

type entry struct {
	start    uint64
	encoding uint32
}

// bytes returns size bytes of the section, and zeros for those that it lacks.
func (t *Table) bytes(offset, size uint64) []byte {
	b := make([]byte, size)
	if offset < t.size {
		t.read(b[:min(size, t.size-offset)], t.addr+offset)
	}
	return b
}

func (t *Table) word(offset uint64) uint64 { return uint64(le.Uint32(t.bytes(offset, 4))) }

func (t *Table) find(pc uint64) (entry, bool) {
	const indexEntry, regular, compressed = 12, 2, 3
	header, offset := t.bytes(0, 28), pc-t.base
	field := func(i int) uint64 { return uint64(le.Uint32(header[4*i:])) }
	common, commonCount, index, pages := field(1), field(2), field(5), int(min(field(6), t.size/indexEntry))
	// The last entry of the index only ends the one before it.
	next := sort.Search(pages, func(i int) bool { return t.word(index+uint64(i)*indexEntry) > offset })
	if field(0) != 1 || next == 0 || next == pages {
		return entry{}, false
	}
	first, page := t.word(index+uint64(next-1)*indexEntry), t.word(index+uint64(next-1)*indexEntry+4)

	head := t.bytes(page, 12)
	half := func(i int) uint64 { return uint64(le.Uint16(head[4+2*i:])) }
	kind, stride := le.Uint32(head), uint64(4)
	if kind == regular {
		stride = 8
	}
	entries := t.bytes(page+half(0), half(1)*stride)
	start := func(i int) uint64 {
		word := uint64(le.Uint32(entries[uint64(i)*stride:]))
		if kind == regular {
			return word
		}
		return first + word&0xffffff
	}
	i := sort.Search(int(half(1)), func(i int) bool { return start(i) > offset }) - 1
	if i < 0 || kind != regular && kind != compressed {
		return entry{}, false
	}
	e := entry{start: t.base + start(i)}
	switch number := uint64(entries[uint64(i)*stride+3]); {
	case kind == regular:
		e.encoding = le.Uint32(entries[8*i+4:])
	case number < commonCount:
		e.encoding = uint32(t.word(common + 4*number))
	case number-commonCount < half(3):
		e.encoding = uint32(t.word(page + half(2) + 4*(number-commonCount)))
	}
	return e, true
}
