package cfi

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
)

// maxIndexed bounds an index that is built in memory, at 16 bytes a function.
const maxIndexed = 4 << 20

type index interface {
	// before returns the address of the FDE that starts last at or before pc.
	before(pc uint64) (uint64, bool)
}

// IndexedEHFrame returns the .eh_frame that the .eh_frame_hdr at addr lists, or nil if that has no usable table.
func IndexedEHFrame(read Reader, addr uint64) *Section {
	head := make([]byte, 24)
	c := cursor{data: head[:read(head, addr)], addr: addr}
	version, frameEncoding, countEncoding, tableEncoding := c.byte(), c.byte(), c.byte(), c.byte()
	c.pointer(frameEncoding)
	count := c.pointer(countEncoding)
	if c.bad || version != 1 || count == 0 || count >= 1<<31 || tableEncoding != encFromStart|encS32 {
		return nil
	}
	s := EHFrame(read, 0, 0)
	s.index = &header{read: read, base: addr, table: c.here(), count: count}
	return s
}

// A header is a table in the file: pairs of a function's and its FDE's address, as 32-bit offsets from base.
type header struct {
	read        Reader
	base, table uint64
	count       uint64
	block       [256 * pairSize]byte
}

const pairSize = 8

func (h *header) word(b []byte) uint64 { return h.base + uint64(int32(binary.LittleEndian.Uint32(b))) }

func (h *header) before(pc uint64) (uint64, bool) {
	// Halve the table with single reads until the rest fits in one block.
	low, high := uint64(0), h.count
	for (high-low)*pairSize > uint64(len(h.block)) {
		middle := (low + high) / 2
		if h.read(h.block[:4], h.table+middle*pairSize) == 4 && h.word(h.block[:]) <= pc {
			low = middle
		} else {
			high = middle
		}
	}
	pairs := h.read(h.block[:(high-low)*pairSize], h.table+low*pairSize) / pairSize
	after := sort.Search(pairs, func(i int) bool { return h.word(h.block[i*pairSize:]) > pc })
	if after == 0 {
		return 0, false
	}
	return h.word(h.block[(after-1)*pairSize+4:]), true
}

type indexed struct{ start, fde uint64 }

type builtIndex []indexed

func (x builtIndex) before(pc uint64) (uint64, bool) {
	after := sort.Search(len(x), func(i int) bool { return x[i].start > pc })
	if after == 0 {
		return 0, false
	}
	return x[after-1].fde, true
}

// scan indexes the section in one pass, up to its end or its first damaged record.
func (s *Section) scan() builtIndex {
	var x builtIndex
	buffer := make([]byte, 64<<10)
	var window []byte
	var windowAddr uint64
	for addr := s.start; addr < s.end && len(x) < maxIndexed; {
		if windowEnd := windowAddr + uint64(len(window)); addr+headSize > windowEnd && windowEnd < s.end || addr >= windowEnd {
			window, windowAddr = buffer[:s.read(buffer[:min(uint64(len(buffer)), s.end-addr)], addr)], addr
		}
		r, ok := s.parseRecord(window[addr-windowAddr:], addr)
		if !ok {
			break
		}
		// Linkers leave the FDEs of discarded functions in .debug_frame, at address 0.
		if f, ok := s.parseFDE(&r); ok && f.start != 0 && f.size != 0 {
			x = append(x, indexed{f.start, addr})
		}
		addr = r.end
	}
	slices.SortFunc(x, func(a, b indexed) int { return cmp.Compare(a.start, b.start) })
	return x
}
