package cfi

import "slices"

// maxCallSites bounds the bytes of an exception table's list of calls.
const maxCallSites = 4 << 20

// FuncRange returns the bounds of the function that holds pc.
func (s *Section) FuncRange(pc uint64) (start, end uint64, ok bool) {
	f, ok := s.find(pc)
	return f.start, f.start + f.size, ok
}

// LandingPads returns where exceptions resume the function that holds pc, and false if its table is damaged.
//
// The table (the LSDA of the Itanium C++ ABI, which Rust and C's cleanups share) has a header, and then for each
// range of calls its start, its length, its landing pad or 0, and an action.
func (s *Section) LandingPads(pc uint64) ([]uint64, bool) {
	f, ok := s.find(pc)
	if !ok || f.handlers == encOmitted || !slices.ContainsFunc(f.extra.data, func(b byte) bool { return b != 0 }) {
		return nil, true
	}
	addr := f.extra.pointer(f.handlers)
	head := cursor{data: s.bytes(addr, headSize), addr: addr}
	base := f.start
	if encoding := head.byte(); encoding != encOmitted {
		base = head.pointer(encoding)
	}
	if types := head.byte(); types != encOmitted {
		head.uleb()
	}
	encoding, size := head.byte(), head.uleb()
	if f.extra.bad || head.bad || size > maxCallSites {
		return nil, false
	}
	var pads []uint64
	c := cursor{data: s.bytes(head.here(), size)}
	for c.more() {
		c.pointer(encoding)
		c.pointer(encoding)
		if pad := c.pointer(encoding); pad != 0 {
			pads = append(pads, base+pad)
		}
		c.uleb()
	}
	return pads, !c.bad && uint64(len(c.data)) == size
}
