// Package decode turns the bytes of an eBPF object's maps and records into JSON, by the object's own types.
package decode

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cilium/ebpf/btf"

	"xtop/internal/format"
)

// Limits against types that refer to themselves, or whose unions multiply.
const (
	maxDepth  = 32
	maxValues = 1 << 20
)

// Value spells data, which has type t unless that is nil. Several values are those of one key on several CPUs: their
// integers are added up, and of anything else the first that is not all zeros is taken.
func Value(t btf.Type, values ...[]byte) json.RawMessage {
	d := decoder{left: maxValues}
	d.value(t, values, 0)
	return d.out
}

type decoder struct {
	out  []byte
	left int
}

// IsZero reports whether all bytes are.
func IsZero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

func first(values [][]byte) []byte {
	return values[max(slices.IndexFunc(values, func(v []byte) bool { return !IsZero(v) }), 0)]
}

// part returns the same bytes of each value, or nil if they are not all there.
func part(values [][]byte, offset, size int) [][]byte {
	parts := make([][]byte, len(values))
	for i, v := range values {
		if offset < 0 || size < 0 || offset+size > len(v) {
			return nil
		}
		parts[i] = v[offset : offset+size]
	}
	return parts
}

func sizeOf(t btf.Type) int {
	if size, err := btf.Sizeof(t); err == nil {
		return size
	}
	return -1
}

func (d *decoder) value(t btf.Type, values [][]byte, depth int) {
	if d.left--; len(values) == 0 || depth > maxDepth || d.left < 0 {
		d.out = append(d.out, "null"...)
		return
	}
	size := len(values[0])
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		d.object(func() { d.members(t.Members, values, depth) })
	case *btf.Union:
		d.object(func() { d.members(t.Members, values, depth) })
	case *btf.Datasec:
		d.object(func() { d.variables(t, values, depth) })
	case *btf.Array:
		d.array(t, values, depth)
	case *btf.Float:
		d.float(first(values))
	case *btf.Pointer:
		d.integer(t, [][]byte{first(values)}, 0, 8*size)
	case *btf.Int, *btf.Enum:
		d.integer(t, values, 0, 8*size)
	default:
		if size == 1 || size == 2 || size == 4 || size == 8 {
			d.integer(nil, values, 0, 8*size)
		} else {
			d.text(hex.EncodeToString(first(values)))
		}
	}
}

func (d *decoder) object(fill func()) {
	d.out = append(d.out, '{')
	fill()
	d.out = append(d.out, '}')
}

func (d *decoder) name(name string) {
	if d.out[len(d.out)-1] != '{' {
		d.out = append(d.out, ',')
	}
	d.text(name)
	d.out = append(d.out, ':')
}

// text leaves in the JSON nothing that a terminal would act on.
func (d *decoder) text(text string) {
	d.out = append(d.out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			d.out = append(d.out, '\\', byte(r))
		case r <= 0xffff && format.Text(string(r)) != string(r):
			d.out = append(d.out, `\u`+hex.EncodeToString([]byte{byte(r >> 8), byte(r)})...)
		default:
			d.out = utf8.AppendRune(d.out, r)
		}
	}
	d.out = append(d.out, '"')
}

func (d *decoder) members(members []btf.Member, values [][]byte, depth int) {
	for _, m := range members {
		offset := int(m.Offset.Bytes())
		if d.left--; d.left < 0 || depth > maxDepth {
			return
		}
		if m.Name == "" { // padding, or a struct or union whose members count as its parent's
			switch inner := btf.UnderlyingType(m.Type).(type) {
			case *btf.Struct:
				d.members(inner.Members, part(values, offset, int(inner.Size)), depth+1)
			case *btf.Union:
				d.members(inner.Members, part(values, offset, int(inner.Size)), depth+1)
			}
			continue
		}
		d.name(m.Name)
		if shift, bits := int(m.Offset%8), int(m.BitfieldSize); bits > 0 {
			d.integer(btf.UnderlyingType(m.Type), part(values, offset, (shift+bits+7)/8), shift, bits)
		} else {
			d.value(m.Type, part(values, offset, sizeOf(m.Type)), depth+1)
		}
	}
}

func (d *decoder) variables(section *btf.Datasec, values [][]byte, depth int) {
	for _, info := range section.Vars {
		if v, ok := info.Type.(*btf.Var); ok {
			d.name(v.Name)
			d.value(v.Type, part(values, int(info.Offset), int(info.Size)), depth+1)
		}
	}
}

func (d *decoder) array(t *btf.Array, values [][]byte, depth int) {
	if element, ok := btf.As[*btf.Int](t.Type); ok && element.Size == 1 && element.Encoding != btf.Bool {
		text, _, ended := bytes.Cut(first(values), []byte{0})
		if element.Name == "char" || ended && len(text) > 1 && isPrintable(text) {
			d.text(string(text))
			return
		}
	}
	d.out = append(d.out, '[')
	size := sizeOf(t.Type)
	for i := 0; size > 0 && i < len(values[0])/size && d.left >= 0; i++ {
		if i > 0 {
			d.out = append(d.out, ',')
		}
		d.value(t.Type, part(values, i*size, size), depth+1)
	}
	d.out = append(d.out, ']')
}

func isPrintable(text []byte) bool {
	return !slices.ContainsFunc(text, func(b byte) bool { return b < ' ' || b > '~' })
}

func (d *decoder) float(data []byte) {
	v, bits := math.NaN(), 8*len(data)
	switch bits {
	case 32:
		v = float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
	case 64:
		v = math.Float64frombits(binary.LittleEndian.Uint64(data))
	}
	if math.IsNaN(v) || math.IsInf(v, 0) {
		d.out = append(d.out, "null"...)
	} else {
		d.out = strconv.AppendFloat(d.out, v, 'g', -1, bits)
	}
}

// integer reads so many bits of each value, from bit shift on.
func (d *decoder) integer(t btf.Type, values [][]byte, shift, bits int) {
	switch {
	case len(values) == 0 || bits == 0:
		d.out = append(d.out, "null"...)
		return
	case shift+bits > 64:
		d.text(hex.EncodeToString(first(values)))
		return
	}
	number, _ := t.(*btf.Int)
	enum, _ := t.(*btf.Enum)
	signed := number != nil && number.Encoding == btf.Signed || enum != nil && enum.Signed
	if enum != nil {
		values = [][]byte{first(values)}
	}
	var sum uint64
	for _, value := range values {
		var word [8]byte
		copy(word[:], value)
		if top := binary.LittleEndian.Uint64(word[:]) << (64 - shift - bits); signed {
			sum += uint64(int64(top) >> (64 - bits))
		} else {
			sum += top >> (64 - bits)
		}
	}
	if enum != nil {
		if i := slices.IndexFunc(enum.Values, func(v btf.EnumValue) bool { return v.Value == sum }); i >= 0 {
			d.text(enum.Values[i].Name)
			return
		}
	}
	switch {
	case number != nil && number.Encoding == btf.Bool:
		d.out = strconv.AppendBool(d.out, sum != 0)
	case signed:
		d.out = strconv.AppendInt(d.out, int64(sum), 10)
	default:
		d.out = strconv.AppendUint(d.out, sum, 10)
	}
}

// Untyped spells a record of no known type: its size, the text in it, and its bytes up to the last that is not 0.
func Untyped(record []byte) json.RawMessage {
	var d decoder
	d.object(func() {
		d.name("size")
		d.out = strconv.AppendInt(d.out, int64(len(record)), 10)
		d.name("strings")
		d.out = append(d.out, '[')
		for run := range strings.FieldsFuncSeq(string(record), func(r rune) bool { return r < ' ' || r == 0x7f || r == utf8.RuneError }) {
			if len(run) < 2 {
				continue
			}
			if d.out[len(d.out)-1] != '[' {
				d.out = append(d.out, ',')
			}
			d.text(run)
		}
		d.out = append(d.out, ']')
		d.name("hex")
		d.text(hex.EncodeToString(bytes.TrimRight(record, "\x00")))
	})
	return d.out
}
