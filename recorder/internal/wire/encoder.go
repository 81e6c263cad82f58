package wire

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/flate"
)

// How a column is stored. A column of zeros is left out.
const (
	codingConstant = iota // one number
	codingPlain           // varints, or strings after their lengths
	codingDeflate         // the same, deflated
	codingGolomb          // see appendGolomb
	codingBits     = 2
)

// Deflate's own tables outweigh what it saves on less than this.
const minDeflate = 48

// An Encoder builds chunks. Its zero value is ready, and it reuses its memory.
type Encoder struct {
	payload []byte
	counter int // where in payload the current table counts its columns

	values        []uint64
	plain, golomb []byte
	deflated      bytes.Buffer
	fast, tight   *flate.Writer
}

// Empty reports whether no table has been put since the last chunk.
func (e *Encoder) Empty() bool { return len(e.payload) == 0 }

// AppendChunk appends the tables put so far as one chunk, and forgets them.
func (e *Encoder) AppendChunk(b []byte, kind Kind, times Range) []byte {
	b = AppendChunk(b, kind, times, e.payload)
	e.payload = e.payload[:0]
	return b
}

// table starts a table, and returns room for one of its columns.
func (e *Encoder) table(id TableID, rows int) []uint64 {
	e.payload = binary.AppendUvarint(binary.AppendUvarint(e.payload, uint64(id)), uint64(rows))
	e.counter = len(e.payload)
	e.payload = append(e.payload, 0)
	e.values = slices.Grow(e.values[:0], rows)[:rows]
	return e.values
}

func (e *Encoder) column(id, coding int) {
	e.payload[e.counter]++
	e.payload = binary.AppendUvarint(e.payload, uint64(id<<codingBits|coding))
}

func (e *Encoder) blob(id, coding int, data []byte) {
	e.column(id, coding)
	e.payload = append(binary.AppendUvarint(e.payload, uint64(len(data))), data...)
}

// numbers stores a column in whichever coding is shortest.
func (e *Encoder) numbers(id int, values []uint64) {
	if !slices.ContainsFunc(values, func(v uint64) bool { return v != values[0] }) {
		if values[0] != 0 {
			e.column(id, codingConstant)
			e.payload = binary.AppendUvarint(e.payload, values[0])
		}
		return
	}
	e.plain = e.plain[:0]
	for _, v := range values {
		e.plain = binary.AppendUvarint(e.plain, v)
	}
	coding, data := e.deflate(&e.fast, flate.BestSpeed)
	if order, size := golombOrder(values); size < len(data) {
		e.golomb = appendGolomb(e.golomb[:0], values, order)
		coding, data = codingGolomb, e.golomb
	}
	e.blob(id, coding, data)
}

// text stores e.plain as a column.
func (e *Encoder) text(id int) {
	if slices.Max(e.plain) != 0 {
		coding, data := e.deflate(&e.tight, 7)
		e.blob(id, coding, data)
	}
}

// deflate returns e.plain, compressed if that is shorter.
func (e *Encoder) deflate(w **flate.Writer, level int) (coding int, data []byte) {
	if len(e.plain) < minDeflate {
		return codingPlain, e.plain
	}
	// The level is valid and a bytes.Buffer takes every write, so nothing here fails.
	if *w == nil {
		*w, _ = flate.NewWriter(nil, level)
	}
	e.deflated.Reset()
	(*w).Reset(&e.deflated)
	_, _ = (*w).Write(e.plain)
	_ = (*w).Close()
	if e.deflated.Len() < len(e.plain) {
		return codingDeflate, e.deflated.Bytes()
	}
	return codingPlain, e.plain
}
