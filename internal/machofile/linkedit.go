package machofile

import (
	"bufio"
	"encoding/binary"
	"io"
	"iter"
	"math"
	"sort"
	"strings"
)

const (
	// SymbolSize is that of an nlist_64.
	SymbolSize = 16

	maxFunctions = 16 << 20
	maxFixups    = 1 << 30 // bytes of data in which chains are followed
)

// readFunctionStarts returns offsets from the header. The table has the distances between them, up to a zero.
func (f *File) readFunctionStarts() (starts []uint32) {
	r := bufio.NewReader(within(f, f.starts))
	for at := uint64(0); len(starts) < maxFunctions; {
		distance, err := binary.ReadUvarint(r)
		if err != nil || distance == 0 || distance > math.MaxUint32-at {
			break
		}
		at += distance
		starts = append(starts, uint32(at))
	}
	return starts
}

// Function returns the bounds of the function that holds addr, from a list that stripping leaves in place.
func (f *File) Function(addr uint64) (start, end uint64, ok bool) {
	section, ok := f.CodeAt(addr)
	if !ok {
		return 0, 0, false
	}
	starts := f.functions()
	next := sort.Search(len(starts), func(i int) bool { return f.Base+uint64(starts[i]) > addr })
	if next == 0 {
		return 0, 0, false
	}
	start, end = f.Base+uint64(starts[next-1]), section.Addr+section.Size
	if next < len(starts) {
		end = min(end, f.Base+uint64(starts[next]))
	}
	return start, end, start >= section.Addr
}

// Stub returns the start of the stub at addr, and the index of the symbol that it leads to.
func (f *File) Stub(addr uint64) (start uint64, symbol uint32, ok bool) {
	s, _ := f.CodeAt(addr)
	if s.stubSize == 0 {
		return 0, 0, false
	}
	index := (addr - s.Addr) / uint64(s.stubSize)
	var b [4]byte
	n, _ := within(f, f.indirect).ReadAt(b[:], 4*(int64(s.firstStub)+int64(index)))
	return s.Addr + index*uint64(s.stubSize), le.Uint32(b[:]), n == len(b)
}

// Exported returns the address of a symbol that the image defines and exports. C's names start with an underscore.
//
// The exports are a trie. A node has the size of its own export, that export, and its edges: each a part of a name
// and the offset of the next node.
func (f *File) Exported(symbol string) (addr uint64, ok bool) {
	const plain, weak = 0, 4 // other flags are for thread-local, absolute and re-exported symbols, and for resolvers
	trie := within(f, f.exports)
	r := bufio.NewReader(trie)
	for range len(symbol) + 2 {
		size, _ := binary.ReadUvarint(r)
		if symbol == "" && size > 0 {
			flags, _ := binary.ReadUvarint(r)
			offset, err := binary.ReadUvarint(r)
			return f.Base + offset, err == nil && flags&^weak == plain
		}
		_, _ = r.Discard(int(min(size, math.MaxUint16))) // a failure shows in the next read
		var node uint64
		if symbol, node, ok = followEdge(r, symbol); !ok || node >= f.exports.Size {
			break
		}
		r.Reset(io.NewSectionReader(trie, int64(node), trie.Size()))
	}
	return 0, false
}

// followEdge takes an empty edge only at the end of the name. Apple's older linker makes one for a name that starts others.
func followEdge(node *bufio.Reader, symbol string) (rest string, next uint64, ok bool) {
	for edges, _ := node.ReadByte(); edges > 0; edges-- {
		part, err := node.ReadSlice(0)
		if err != nil {
			break
		}
		rest, ok = strings.CutPrefix(symbol, string(part[:len(part)-1]))
		if next, err = binary.ReadUvarint(node); ok && err == nil && (rest != symbol || symbol == "") {
			return rest, next, true
		}
	}
	return "", 0, false
}

// Rebases yields the addresses of the pointers into the image that the file holds in chained form, with their values.
// Older files, and Go's linker, store such pointers plainly.
func (f *File) Rebases() iter.Seq2[uint64, uint64] {
	return func(yield func(addr, value uint64) bool) {
		table := within(f, f.fixups)
		word := func(at int64) int64 {
			var b [4]byte
			_, _ = table.ReadAt(b[:], at) // zero stands for none
			return int64(le.Uint32(b[:]))
		}
		// The header locates a count of segments, and for each the offset from that count to its chains.
		starts, budget := word(4), uint64(maxFixups)
		for i, s := range f.Segments[:min(word(starts), int64(len(f.Segments)))] {
			if offset := word(starts + 4 + 4*int64(i)); offset != 0 && !f.followChains(s, io.NewSectionReader(table, starts+offset, table.Size()), &budget, yield) {
				return
			}
		}
	}
}

// followChains reads one dyld_chained_starts_in_segment. Each page has a chain, in which a pointer's spare bits give
// the distance to the next.
func (f *File) followChains(s Segment, starts io.Reader, budget *uint64, yield func(addr, value uint64) bool) bool {
	const absolute, fromBase, targetMask, nextMask = 2, 6, 1<<36 - 1, 1<<12 - 1
	var h struct {
		_                uint32
		PageSize, Format uint16
		_                [12]byte
		Pages            uint16
	}
	if binary.Read(starts, le, &h) != nil || h.Format != absolute && h.Format != fromBase {
		return true
	}
	first, page := make([]uint16, h.Pages), make([]byte, h.PageSize)
	if binary.Read(starts, le, first) != nil {
		return true
	}
	var base uint64
	if h.Format == fromBase {
		base = f.Base
	}
	for i, start := range first {
		if start >= h.PageSize {
			continue
		}
		if *budget < uint64(len(page)) {
			return false
		}
		*budget -= uint64(len(page))
		n, _ := within(f, s.Stored).ReadAt(page, int64(i*len(page)))
		for at, next := int(start), 1; next != 0 && at+8 <= n; at += 4 * next {
			pointer := le.Uint64(page[at:])
			next = int(pointer >> 51 & nextMask)
			if imported := pointer>>63 != 0; !imported && !yield(s.Addr+uint64(i*len(page)+at), base+pointer&targetMask) {
				return false
			}
		}
	}
	return true
}
