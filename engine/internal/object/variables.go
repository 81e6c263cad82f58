package object

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/btf"

	"xtop/internal/fault"
)

// A variable is a part of a map's Data.
type variable struct {
	bytes []byte
	kind  btf.Type // nil without BTF
}

// Set gives a global variable its first value: a number, true or false, an enumerator, or text for a char array.
// Verdicts depend on constants, so it comes before verification.
func (o *Object) Set(name, value string) error {
	v, ok := o.variables[name]
	if !ok {
		remedy := "It has no global variables"
		if names := slices.Sorted(maps.Keys(o.variables)); len(names) > 0 {
			remedy = "It has: " + strings.Join(names, ", ")
		}
		return fault.New(remedy, "the object has no variable %q", name)
	}
	if takes := v.set(value); takes != "" {
		return fault.New("It takes "+takes, "cannot set %s to %q", name, value)
	}
	return nil
}

// set stores text, or says what the variable takes instead.
func (v variable) set(text string) (takes string) {
	switch kind := btf.UnderlyingType(v.kind).(type) {
	case nil, *btf.Pointer:
		return v.setInteger(text, false)
	case *btf.Int:
		if kind.Encoding != btf.Bool {
			return v.setInteger(text, kind.Encoding == btf.Signed)
		}
		switch on, err := strconv.ParseBool(text); {
		case err != nil:
			return "true or false"
		case on:
			return v.setInteger("1", false)
		}
		return v.setInteger("0", false)
	case *btf.Enum:
		if i := slices.IndexFunc(kind.Values, func(e btf.EnumValue) bool { return e.Name == text }); i >= 0 {
			v.store(kind.Values[i].Value)
			return ""
		}
		return v.setInteger(text, kind.Signed)
	case *btf.Array:
		if element, ok := btf.As[*btf.Int](kind.Type); ok && element.Size == 1 {
			if len(text) >= len(v.bytes) {
				return fmt.Sprintf("text of at most %d bytes", len(v.bytes)-1)
			}
			clear(v.bytes)
			copy(v.bytes, text)
			return ""
		}
	}
	return noValue
}

const noValue = "no value here: only numbers, booleans, enums and char arrays do"

func (v variable) setInteger(text string, signed bool) (takes string) {
	bits := 8 * len(v.bytes)
	switch {
	case bits == 0 || bits > 64:
		return noValue
	case signed:
		n, err := strconv.ParseInt(text, 0, bits)
		if err != nil {
			return fmt.Sprintf("a signed %d-bit number", bits)
		}
		v.store(uint64(n))
	default:
		n, err := strconv.ParseUint(text, 0, bits)
		if err != nil {
			return fmt.Sprintf("an unsigned %d-bit number", bits)
		}
		v.store(n)
	}
	return ""
}

func (v variable) store(n uint64) { copy(v.bytes, binary.LittleEndian.AppendUint64(nil, n)) }
