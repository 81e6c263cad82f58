package wire

import (
	"encoding/binary"
	"reflect"
	"strconv"
	"strings"
	"sync"
)

// A slice of structs is stored as a table with a column for each field tagged `col:"ID"` or `col:"ID,TRANSFORM"`.
// To add a field to the format, give it an ID that its table has never used.

// Limits of stored text.
const (
	MaxText    = 64 << 10
	maxStrings = 4096
)

type field struct {
	index, id int
	kind      reflect.Kind
	transform transform
}

// A transform makes the numbers of a column small.
type transform struct{ apply, undo func([]uint64) }

var transforms = map[string]transform{
	"delta": {applyDelta, undoDelta},
	"fresh": {applyFresh, undoFresh},
}

var fieldsByType sync.Map

func fieldsOf(t reflect.Type) []field {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	for f := range t.Fields() {
		number, name, _ := strings.Cut(f.Tag.Get("col"), ",")
		id, err := strconv.Atoi(number)
		if err != nil {
			panic("BUG: " + t.String() + "." + f.Name + " has no column")
		}
		how := transforms[name]
		if name == "" && reflect.Zero(f.Type).CanInt() {
			how = transform{applyZigzag, undoZigzag}
		}
		fields = append(fields, field{index: f.Index[0], id: id, kind: f.Type.Kind(), transform: how})
	}
	fieldsByType.Store(t, fields)
	return fields
}

// Put adds rows to the chunk that e is building.
func Put[T any](e *Encoder, id TableID, rows []T) {
	if len(rows) == 0 {
		return
	}
	values, slice := e.table(id, len(rows)), reflect.ValueOf(rows)
	for _, f := range fieldsOf(reflect.TypeFor[T]()) {
		if f.kind == reflect.String || f.kind == reflect.Slice {
			e.plain = e.plain[:0]
			for i := range rows {
				e.plain = appendText(e.plain, slice.Index(i).Field(f.index))
			}
			e.text(f.id)
			continue
		}
		for i := range rows {
			values[i] = number(slice.Index(i).Field(f.index))
		}
		if f.transform.apply != nil {
			f.transform.apply(values)
		}
		e.numbers(f.id, values)
	}
}

// Get returns the rows of a table of the chunk that d is reading.
func Get[T any](d *Decoder, id TableID) []T {
	t := findTable[T](d, id)
	if t.rows == 0 {
		return nil
	}
	rows := make([]T, t.rows)
	slice := reflect.ValueOf(rows)
	for _, f := range fieldsOf(reflect.TypeFor[T]()) {
		switch column := t.column(f.id); {
		case column.id == 0:
		case f.kind == reflect.String || f.kind == reflect.Slice:
			c := cursor{rest: d.plain(column)}
			for i := range rows {
				readText(&c, slice.Index(i).Field(f.index))
			}
			d.failed = d.failed || c.failed
		default:
			values := d.numbers(t, f.id)
			if f.transform.undo != nil {
				f.transform.undo(values)
			}
			for i, v := range values {
				setNumber(slice.Index(i).Field(f.index), v)
			}
		}
	}
	if d.failed {
		return nil
	}
	return rows
}

func number(v reflect.Value) uint64 {
	switch {
	case v.CanUint():
		return v.Uint()
	case v.CanInt():
		return uint64(v.Int())
	case v.Bool():
		return 1
	}
	return 0
}

func setNumber(v reflect.Value, n uint64) {
	switch {
	case v.CanUint():
		v.SetUint(n)
	case v.CanInt():
		v.SetInt(int64(n))
	default:
		v.SetBool(n != 0)
	}
}

func appendText(b []byte, v reflect.Value) []byte {
	if v.Kind() == reflect.Slice {
		n := min(v.Len(), maxStrings)
		b = binary.AppendUvarint(b, uint64(n))
		for i := range n {
			b = appendText(b, v.Index(i))
		}
		return b
	}
	// A target's text must not pass for the start of a segment.
	text := strings.ReplaceAll(v.String()[:min(v.Len(), MaxText)], Magic, "?"+Magic[1:])
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func readText(c *cursor, v reflect.Value) {
	n := c.uvarint()
	switch {
	case v.Kind() == reflect.String:
		v.SetString(string(c.bytes(n)))
	case n > uint64(min(maxStrings, len(c.rest))):
		c.rest, c.failed = nil, true
	case n > 0:
		v.Set(reflect.MakeSlice(v.Type(), int(n), int(n)))
		for i := range v.Len() {
			readText(c, v.Index(i))
		}
	}
}

func applyZigzag(values []uint64) {
	for i, v := range values {
		values[i] = zigzag(int64(v))
	}
}

func undoZigzag(values []uint64) {
	for i, v := range values {
		values[i] = uint64(unzigzag(v))
	}
}

func applyDelta(values []uint64) {
	var last uint64
	for i, v := range values {
		values[i], last = zigzag(int64(v-last)), v
	}
}

func undoDelta(values []uint64) {
	var last uint64
	for i, v := range values {
		last += uint64(unzigzag(v))
		values[i] = last
	}
}

// applyFresh suits ids that are handed out in order: one above all before it is stored as the step, with the low bit set.
func applyFresh(values []uint64) {
	var highest uint64
	for i, v := range values {
		if values[i] = v << 1; v > highest {
			values[i], highest = (v-highest)<<1-1, v
		}
	}
}

func undoFresh(values []uint64) {
	var highest uint64
	for i, v := range values {
		if values[i] = v >> 1; v&1 != 0 {
			highest += v>>1 + 1
			values[i] = highest
		}
	}
}
