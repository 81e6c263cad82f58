package debuginfo

import (
	"bytes"
	"io"
	"math"
	"sync"
	"sync/atomic"
)

const (
	pageSize  = 8 << 10
	maxString = 16 << 10
)

// pages caches the sections of all files in 4 MB. A page never changes, so a cursor may keep one that is replaced.
var (
	pages      [512]atomic.Pointer[page]
	sectionIDs atomic.Uint64
)

type page struct {
	section, index uint64
	bytes          []byte
}

type section struct {
	id    uint64
	open  func() *io.SectionReader
	steps *int
}

func newSection(f *File, name string, steps *int) *section {
	return &section{sectionIDs.Add(1), sync.OnceValue(func() *io.SectionReader { return f.Section(name) }), steps}
}

// from returns the rest of the page that holds offset; nothing beyond the end.
func (s *section) from(offset uint64) []byte {
	index := offset / pageSize
	slot := &pages[(s.id*67+index)%uint64(len(pages))]
	p := slot.Load()
	if p == nil || p.section != s.id || p.index != index {
		r := s.open()
		if r == nil || offset >= uint64(r.Size()) {
			return nil
		}
		*s.steps += pageSize / 64
		b := make([]byte, min(pageSize, uint64(r.Size())-index*pageSize))
		n, _ := r.ReadAt(b, int64(index*pageSize))
		p = &page{s.id, index, b[:n]}
		slot.Store(p)
	}
	return p.bytes[min(offset%pageSize, uint64(len(p.bytes))):]
}

// A cursor reads a section. Past the end it yields zeros, and ok turns false for good.
type cursor struct {
	section *section
	rest    []byte
	restEnd uint64 // the offset that follows rest
	failed  bool
}

func (s *section) at(offset uint64) cursor { return cursor{section: s, restEnd: offset} }

// ok also charges a step. Every loop over a section's contents asks it, which bounds their total work.
func (c *cursor) ok() bool {
	*c.section.steps++
	return !c.failed && *c.section.steps <= maxSteps
}

func (c *cursor) offset() uint64 { return c.restEnd - uint64(len(c.rest)) }

// seek moves forward; a move back is damage, and could loop.
func (c *cursor) seek(offset uint64) {
	switch {
	case offset < c.offset():
		c.failed = true
	case offset <= c.restEnd:
		c.rest = c.rest[offset-c.offset():]
	default:
		c.rest, c.restEnd = nil, offset
	}
}

func (c *cursor) skip(n uint64) { c.seek(c.offset() + n) }

func (c *cursor) fill() bool {
	if len(c.rest) == 0 && !c.failed {
		c.rest = c.section.from(c.restEnd)
		c.restEnd += uint64(len(c.rest))
		c.failed = len(c.rest) == 0
	}
	return !c.failed
}

func (c *cursor) byte() byte {
	if len(c.rest) == 0 && !c.fill() {
		return 0
	}
	b := c.rest[0]
	c.rest = c.rest[1:]
	return b
}

// fixed reads an integer of up to eight bytes.
func (c *cursor) fixed(size uint8) (n uint64) {
	for i := range size {
		n |= uint64(c.byte()) << (8 * i)
	}
	return n
}

func (c *cursor) leb128() (n uint64, bits uint) {
	for bits < 128 { // assemblers pad them
		b := c.byte()
		n |= uint64(b&0x7f) << bits
		if bits += 7; b < 0x80 {
			return n, bits
		}
	}
	c.failed = true
	return 0, 64
}

func (c *cursor) unsigned() uint64 {
	n, _ := c.leb128()
	return n
}

func (c *cursor) signed() int64 {
	n, bits := c.leb128()
	unused := 64 - min(bits, 64)
	return int64(n<<unused) >> unused
}

// initialLength reads the length that starts a unit or table. It returns its end, and the size of offsets in it.
func (c *cursor) initialLength() (end uint64, offsetSize uint8) {
	length, offsetSize := c.fixed(4), uint8(4)
	if length == math.MaxUint32 {
		length, offsetSize = c.fixed(8), 8
	}
	return c.offset() + length, offsetSize
}

// skipString moves past a string and reports whether it had any text.
func (c *cursor) skipString() bool {
	start := c.offset()
	for c.fill() && c.ok() {
		if i := bytes.IndexByte(c.rest, 0); i >= 0 {
			c.rest = c.rest[i+1:]
			break
		}
		*c.section.steps += pageSize / 64
		c.rest = nil
	}
	return c.offset() > start+1
}

func (s *section) stringAt(offset uint64) string {
	var text []byte
	for len(text) < maxString {
		part, _, ended := bytes.Cut(s.from(offset+uint64(len(text))), []byte{0})
		if text = append(text, part...); ended || len(part) == 0 {
			break
		}
	}
	return string(text)
}

// element reads one integer of an array.
func (s *section) element(base, index uint64, size uint8) uint64 {
	c := s.at(base + index*uint64(size))
	return c.fixed(size)
}
