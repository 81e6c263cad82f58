package cfi

import "encoding/binary"

// A cursor decodes little-endian fields. Past the end it yields zeros and sets bad, so callers check once.
type cursor struct {
	data []byte
	pos  int
	addr uint64 // of data[0]
	bad  bool
}

func (c *cursor) more() bool { return !c.bad && c.pos < len(c.data) }

func (c *cursor) here() uint64 { return c.addr + uint64(c.pos) }

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.data)-c.pos) {
		c.bad = true
		return nil
	}
	c.pos += int(n)
	return c.data[c.pos-int(n) : c.pos]
}

func (c *cursor) byte() byte {
	if c.pos == len(c.data) {
		c.bad = true
		return 0
	}
	c.pos++
	return c.data[c.pos-1]
}

func (c *cursor) unsigned(size uint64) uint64 {
	var word [8]byte
	copy(word[:], c.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (c *cursor) signed(size uint64) int64 {
	shift := 64 - 8*size
	return int64(c.unsigned(size)<<shift) >> shift
}

// leb returns a LEB128 number's bits and how many there are.
func (c *cursor) leb() (value uint64, bits uint) {
	for {
		b := c.byte()
		value |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			return value, bits
		}
	}
}

func (c *cursor) uleb() uint64 {
	value, _ := c.leb()
	return value
}

func (c *cursor) sleb() int64 {
	value, bits := c.leb()
	shift := 64 - min(bits, 64)
	return int64(value<<shift) >> shift
}

// Pointer encodings (DW_EH_PE_*): the low four bits give the format, the next three what it is relative to.
const (
	encAbsolute = 0x00
	encULEB     = 0x01
	encU16      = 0x02
	encU32      = 0x03
	encU64      = 0x04
	encSLEB     = 0x09
	encS16      = 0x0a
	encS32      = 0x0b
	encS64      = 0x0c
	encFormat   = 0x0f

	encFromHere  = 0x10
	encFromStart = 0x30
	encBase      = 0x70

	encOmitted = 0xff
)

func (c *cursor) pointer(encoding byte) uint64 {
	var base uint64
	switch encoding & encBase {
	case encAbsolute:
	case encFromHere:
		base = c.here()
	case encFromStart:
		base = c.addr
	default:
		c.bad = true
	}
	switch encoding & encFormat {
	case encAbsolute, encU64, encS64:
		return base + c.unsigned(8)
	case encULEB:
		return base + c.uleb()
	case encU16:
		return base + c.unsigned(2)
	case encU32:
		return base + c.unsigned(4)
	case encSLEB:
		return base + uint64(c.sleb())
	case encS16:
		return base + uint64(c.signed(2))
	case encS32:
		return base + uint64(c.signed(4))
	}
	c.bad = true
	return 0
}
