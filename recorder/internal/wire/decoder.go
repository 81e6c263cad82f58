package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"reflect"
	"slices"

	"github.com/klauspost/compress/flate"
)

// A few bytes can stand for any number of equal rows, so their number and their size in memory are limited.
const maxRows = 1 << 22

// A Decoder reads the tables of one chunk at a time. Its zero value is ready. It unpacks only the columns that it is
// asked for, so unknown tables and columns cost nothing, and missing ones read as empty and zero.
type Decoder struct {
	tables  []storedTable
	columns []storedColumn
	failed  bool

	values   []uint64
	source   bytes.Reader
	inflater io.Reader
	inflated bytes.Buffer
	budget   int64 // of inflated bytes, against bombs
}

type storedTable struct {
	id      TableID
	rows    int
	columns []storedColumn
}

type storedColumn struct {
	id, coding int
	constant   uint64
	data       []byte
}

// Reset starts on the payload of a chunk, which must stay unchanged while tables are read.
func (d *Decoder) Reset(payload []byte) {
	d.tables, d.columns, d.failed, d.budget = d.tables[:0], d.columns[:0], false, MaxPayload
	const maxTables = 256
	c := cursor{rest: payload}
	for len(c.rest) > 0 {
		id, rows, count := c.uvarint(), c.uvarint(), c.bytes(1)
		if c.failed || rows > maxRows || len(d.tables) == maxTables {
			c.failed = true
			break
		}
		first := len(d.columns)
		for range count[0] {
			tag := c.uvarint()
			column := storedColumn{id: int(tag >> codingBits), coding: int(tag & (1<<codingBits - 1)), constant: c.uvarint()}
			if column.coding != codingConstant {
				column.data = c.bytes(column.constant)
			}
			d.columns = append(d.columns, column)
		}
		d.tables = append(d.tables, storedTable{id: TableID(id), rows: int(rows), columns: d.columns[first:]})
	}
	if c.failed {
		d.tables, d.failed = d.tables[:0], true
	}
}

// Failed reports whether anything read since Reset was malformed.
func (d *Decoder) Failed() bool { return d.failed }

// findTable returns the table that is to be read into rows of type T, or an empty one.
func findTable[T any](d *Decoder, id TableID) storedTable {
	for _, t := range d.tables {
		if t.id != id {
			continue
		}
		if t.rows*int(reflect.TypeFor[T]().Size()) <= MaxPayload {
			return t
		}
		d.failed = true
	}
	return storedTable{}
}

func (t storedTable) column(id int) storedColumn {
	for _, c := range t.columns {
		if c.id == id {
			return c
		}
	}
	return storedColumn{}
}

// numbers returns a column, valid until the next call.
func (d *Decoder) numbers(t storedTable, id int) []uint64 {
	d.values = slices.Grow(d.values[:0], t.rows)[:t.rows]
	values := d.values
	switch column := t.column(id); column.coding {
	case codingConstant:
		for i := range values {
			values[i] = column.constant
		}
	case codingGolomb:
		d.failed = !readGolomb(values, column.data) || d.failed
	default:
		d.failed = !readVarints(values, d.plain(column)) || d.failed
	}
	return values
}

func readVarints(values []uint64, data []byte) bool {
	at := 0
	for i := range values {
		v, n := binary.Uvarint(data[at:])
		if n <= 0 {
			return false
		}
		values[i], at = v, at+n
	}
	return true
}

// plain returns a column's bytes, valid until the next call.
func (d *Decoder) plain(column storedColumn) []byte {
	if column.coding != codingDeflate {
		return column.data
	}
	d.source.Reset(column.data)
	if r, ok := d.inflater.(flate.Resetter); !ok || r.Reset(&d.source, nil) != nil {
		d.inflater = flate.NewReader(&d.source)
	}
	d.inflated.Reset()
	n, err := d.inflated.ReadFrom(io.LimitReader(d.inflater, d.budget))
	if d.budget -= n; err != nil || d.budget == 0 {
		d.failed = true
		return nil
	}
	return d.inflated.Bytes()
}
