// Package wire is the byte layout of a recording, shared by the writer and the reader; docs/recording-format.md
// describes it. A file is a run of segments, a segment is a preamble and chunks, and a chunk holds tables of columns.
package wire

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"strings"
)

// Version changes only when older readers could no longer make sense of a file by skipping what they do not know.
const Version = 1

// Magic starts every segment, so that a reader can find its footing after damage.
const Magic = "\x89XTOP\r\n\x00"

// Sizes in bytes.
const (
	PreambleSize  = len(Magic) + 4
	MaxHeaderSize = 1 + 3*binary.MaxVarintLen64 + 6
	MaxPayload    = 64 << 20
)

// Failures to read.
var (
	ErrShort   = errors.New("cut short")
	ErrDamaged = errors.New("damaged")
)

// Kind says what a chunk holds. No kind may equal the first byte of Magic.
type Kind uint8

// The kinds of chunk.
const (
	KindBegin   Kind = iota + 1 // first in a segment
	KindContext                 // dictionary entries, names, state and readings
	KindSamples
	KindLaunches
	KindSampleSummary // of the segment's sample chunks since the last summary
	KindLaunchSummary // likewise
	KindIndex         // last in a segment that another follows
	KindEnd           // last in a finished file
)

// A Range is a stretch of time in nanoseconds since the session's start, both ends included.
type Range struct {
	From int64 `col:"1"`
	To   int64 `col:"2"`
}

// EmptyRange returns a Range that holds nothing yet.
func EmptyRange() Range { return Range{From: math.MaxInt64, To: math.MinInt64} }

// Add widens r to hold t.
func (r *Range) Add(t int64) { r.From, r.To = min(r.From, t), max(r.To, t) }

// Join widens r to hold other.
func (r *Range) Join(other Range) { r.From, r.To = min(r.From, other.From), max(r.To, other.To) }

// Has reports whether t is in r.
func (r Range) Has(t int64) bool { return r.From <= t && t <= r.To }

// Covers reports whether all of other is in r.
func (r Range) Covers(other Range) bool { return r.From <= other.From && other.To <= r.To }

// Overlaps reports whether some of other is in r.
func (r Range) Overlaps(other Range) bool { return r.From <= other.To && other.From <= r.To }

// AppendPreamble appends the bytes that start a segment.
func AppendPreamble(b []byte, version uint16) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, Magic...), version)
	return binary.LittleEndian.AppendUint16(b, ^version)
}

// ParsePreamble returns the version that b starts with.
func ParsePreamble(b []byte) (int, error) {
	if !strings.HasPrefix(Magic, string(b[:min(len(b), len(Magic))])) {
		return 0, ErrDamaged
	}
	if len(b) < PreambleSize {
		return 0, ErrShort
	}
	version := binary.LittleEndian.Uint16(b[len(Magic):])
	if version == 0 || version != ^binary.LittleEndian.Uint16(b[len(Magic)+2:]) {
		return 0, ErrDamaged
	}
	return int(version), nil
}

// A Header precedes a chunk's payload. It has a check of its own, so that a reader can hop over payloads.
type Header struct {
	Kind   Kind
	Times  Range // of the chunk's events, widened to whole milliseconds
	Size   int   // of the header
	Length int   // of the payload
	sum    uint32
}

const millisecond = 1e6

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendChunk appends a header and payload.
func AppendChunk(b []byte, kind Kind, times Range, payload []byte) []byte {
	if times.From > times.To {
		times = Range{}
	}
	from, to := FloorDiv(times.From, millisecond), FloorDiv(times.To, millisecond)
	start := len(b)
	b = binary.AppendUvarint(append(b, byte(kind)), uint64(len(payload)))
	b = binary.AppendUvarint(binary.AppendVarint(b, from), uint64(to-from))
	b = binary.LittleEndian.AppendUint32(b, crc32.Checksum(payload, castagnoli))
	b = binary.LittleEndian.AppendUint16(b, uint16(crc32.Checksum(b[start:], castagnoli)))
	return append(b, payload...)
}

// ParseHeader reads the header that b starts with.
func ParseHeader(b []byte) (Header, error) {
	c := cursor{rest: b}
	kind := c.bytes(1)
	length, from, span := c.uvarint(), unzigzag(c.uvarint()), c.uvarint()
	sums := c.bytes(6)
	if c.failed {
		if len(b) < MaxHeaderSize {
			return Header{}, ErrShort
		}
		return Header{}, ErrDamaged
	}
	size := len(b) - len(c.rest)
	if length > MaxPayload || binary.LittleEndian.Uint16(sums[4:]) != uint16(crc32.Checksum(b[:size-2], castagnoli)) {
		return Header{}, ErrDamaged
	}
	return Header{
		Kind:   Kind(kind[0]),
		Times:  Range{From: from * millisecond, To: (from+int64(span)+1)*millisecond - 1},
		Size:   size,
		Length: int(length),
		sum:    binary.LittleEndian.Uint32(sums),
	}, nil
}

// Matches reports whether payload is the one that h was written for.
func (h Header) Matches(payload []byte) bool { return crc32.Checksum(payload, castagnoli) == h.sum }

// FloorDiv divides, rounding down also when a is negative.
func FloorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}

func zigzag(v int64) uint64   { return uint64(v<<1) ^ uint64(v>>63) }
func unzigzag(v uint64) int64 { return int64(v>>1) ^ -int64(v&1) }

// A cursor reads untrusted bytes. After a failure it returns zeros.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) uvarint() uint64 {
	v, n := binary.Uvarint(c.rest)
	if n <= 0 {
		c.rest, c.failed = nil, true
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.rest, c.failed = nil, true
		return nil
	}
	b := c.rest[:n]
	c.rest = c.rest[n:]
	return b
}
