// Package cfi reads DWARF call frame information, versions 1 to 4, from 64-bit little-endian files.
//
// A section (.eh_frame or .debug_frame) is a list of records. An FDE covers one function, and holds a program whose
// run up to an address yields the row for it: how to compute the caller's stack pointer (the CFA) and where the
// caller's registers are. A CIE holds what several FDEs share. .eh_frame_hdr lists the FDEs by address.
//
// Only the records that are asked for are read.
package cfi

import (
	"bytes"
	"math"
)

const (
	maxRecord = 64 << 20 // bytes in an FDE
	maxCIE    = 4 << 10  // bytes in a CIE
	maxCIEs   = 1 << 10  // kept parsed
	headSize  = 256      // bytes that hold any FDE's header, and all of most FDEs
)

// A Reader fills b from addr as far as it can, and returns the number of bytes read.
type Reader func(b []byte, addr uint64) int

// A Section is one file's .eh_frame or .debug_frame. It is not safe for concurrent use.
type Section struct {
	read       Reader
	start, end uint64
	debug      bool
	index      index // nil until built
	cies       map[uint64]*cie
	long       map[uint64][]checkpoint // by FDE
}

// EHFrame returns the .eh_frame of size bytes at addr. The first lookup reads all of it, to index it.
func EHFrame(read Reader, addr, size uint64) *Section {
	return &Section{read: read, start: addr, end: addr + size, cies: map[uint64]*cie{}, long: map[uint64][]checkpoint{}}
}

// DebugFrame is EHFrame for a .debug_frame, which starts at address 0 of read.
func DebugFrame(read Reader, size uint64) *Section {
	s := EHFrame(read, 0, size)
	s.debug = true
	return s
}

type cie struct {
	codeAlign uint64
	dataAlign int64
	returnReg uint8
	encoding  byte // of the addresses in FDEs
	handlers  byte // the encoding of the exception table's address in FDEs
	augmented bool // FDEs have a block of extra data
	signal    bool
	initial   state
}

type fde struct {
	*cie
	start, size  uint64 // the code covered
	program, end uint64 // where its instructions lie
	extra        cursor // the exception table's address, if there is one
}

// A record is the start of a CIE or FDE.
type record struct {
	body  cursor // what follows the id, as far as it was read
	end   uint64
	isCIE bool
	cie   uint64 // the address of an FDE's CIE
}

func (s *Section) parseRecord(head []byte, addr uint64) (record, bool) {
	c := cursor{data: head, addr: addr}
	length, idSize, debugID := c.unsigned(4), uint64(4), uint64(math.MaxUint32)
	if length == math.MaxUint32 {
		length = c.unsigned(8)
		if s.debug {
			idSize, debugID = 8, math.MaxUint64
		}
	}
	idAddr := c.here()
	id := c.unsigned(idSize)
	if c.bad || length < idSize || length > maxRecord || idAddr+length < addr {
		return record{}, false
	}
	r := record{end: idAddr + length, isCIE: id == 0, cie: idAddr - id}
	if s.debug {
		r.isCIE, r.cie = id == debugID, id
	}
	c.data = head[:min(uint64(len(head)), r.end-addr)]
	r.body = c
	return r, true
}

func (s *Section) bytes(addr, size uint64) []byte {
	b := make([]byte, size)
	return b[:s.read(b, addr)]
}

func (s *Section) cieAt(addr uint64) *cie {
	c, seen := s.cies[addr]
	if !seen {
		if len(s.cies) == maxCIEs {
			clear(s.cies)
		}
		if r, ok := s.parseRecord(s.bytes(addr, maxCIE), addr); ok && r.isCIE && r.end-addr <= maxCIE {
			c = parseCIE(&r.body)
		}
		s.cies[addr] = c
	}
	return c
}

func parseCIE(c *cursor) *cie {
	version := c.byte()
	augmentation, _, _ := bytes.Cut(c.data[c.pos:], []byte{0})
	c.bytes(uint64(len(augmentation)) + 1)
	if version == 0 || version > 4 || version == 4 && c.unsigned(2) != 8 { // 8-byte addresses, no segments
		return nil
	}
	info := &cie{handlers: encOmitted, codeAlign: c.uleb(), dataAlign: c.sleb()}
	returnReg := c.uleb()
	if returnReg >= Columns || len(augmentation) > 0 && !info.augment(augmentation, c) {
		return nil
	}
	info.returnReg = uint8(returnReg)
	m := machine{cie: info}
	if !m.run(c, math.MaxUint64) {
		return nil
	}
	info.initial = m.state
	return info
}

func (info *cie) augment(letters []byte, c *cursor) bool {
	if letters[0] != 'z' {
		return false
	}
	info.augmented = true
	data := cursor{data: c.bytes(c.uleb())}
	for _, letter := range letters[1:] {
		switch letter {
		case 'R':
			info.encoding = data.byte()
		case 'S':
			info.signal = true
		case 'P': // the personality routine
			data.pointer(data.byte() & encFormat)
		case 'L':
			info.handlers = data.byte()
		}
	}
	return !data.bad
}

func (s *Section) parseFDE(r *record) (fde, bool) {
	if r.isCIE {
		return fde{}, false
	}
	f := fde{cie: s.cieAt(r.cie), end: r.end}
	if f.cie == nil {
		return fde{}, false
	}
	f.start = r.body.pointer(f.encoding)
	f.size = r.body.pointer(f.encoding & encFormat)
	if f.augmented {
		size := r.body.uleb()
		f.extra.addr = r.body.here()
		f.extra.data = r.body.bytes(size)
	}
	f.program = r.body.here()
	return f, !r.body.bad
}

// find returns the FDE that covers pc.
func (s *Section) find(pc uint64) (fde, bool) {
	if s.index == nil {
		s.index = s.scan()
	}
	addr, ok := s.index.before(pc)
	if !ok {
		return fde{}, false
	}
	r, ok := s.parseRecord(s.bytes(addr, headSize), addr)
	if !ok {
		return fde{}, false
	}
	f, ok := s.parseFDE(&r)
	return f, ok && pc-f.start < f.size
}

// FuncStart returns the first address of the function that holds pc.
func (s *Section) FuncStart(pc uint64) (uint64, bool) {
	f, ok := s.find(pc)
	return f.start, ok
}
