// Package watch follows variables of a job. Trap finds who touches them, with the processor's debug registers, and
// Poll reads their values from outside. Neither writes to the target.
package watch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/internal/symbols"
	"xtop/recorder"
)

// Registers is the number of watchpoints that x86-64 has, and most arm64 processors.
const Registers = 4

// Polls a second.
const (
	DefaultHz = 100
	MaxHz     = 1000
)

// An access is what a watchpoint traps. Its values are the kernel's.
type access uint32

const (
	reads access = 1 << iota
	writes
)

// A Spec names a variable. It is comparable.
type Spec struct {
	name                string // without its options
	library, expression string // both empty for an address
	address             uint64
	access              access              // 0 is writes
	size                uint64              // 0 leaves it to the symbol
	kind                recorder.NumberKind // likewise
}

var (
	accesses = map[string]access{"r": reads, "w": writes, "rw": reads | writes}
	kinds    = map[byte]recorder.NumberKind{'i': recorder.Signed, 'u': recorder.Unsigned, 'f': recorder.Float}
	typeName = regexp.MustCompile(`^([iu](8|16|32|64)|f(32|64))$`)
)

// Parse reads [LIBRARY:]VARIABLE or 0xADDRESS. After commas may come a type or a length, and r, w or rw.
func Parse(text string) (s Spec, err error) {
	// A comma between brackets belongs to a template.
	for comma := strings.LastIndexByte(text, ','); comma > strings.LastIndexByte(text, '>'); comma = strings.LastIndexByte(text, ',') {
		if err := s.set(strings.TrimSpace(text[comma+1:])); err != nil {
			return Spec{}, err
		}
		text = text[:comma]
	}
	s.name = strings.TrimSpace(text)
	if s.name == "" || s.name[0] < '0' || s.name[0] > '9' {
		if s.library, s.expression = format.SplitFunction(s.name); s.expression == "" {
			return Spec{}, errors.New("want [LIBRARY:]VARIABLE, or 0xADDRESS,LENGTH")
		}
		return s, nil
	}
	digits, isHex := strings.CutPrefix(strings.ToLower(s.name), "0x")
	if s.address, err = strconv.ParseUint(digits, 16, 56); err != nil || !isHex || s.address == 0 {
		return Spec{}, errors.New("an address is one of user memory, in hexadecimal: 0x404040,8")
	}
	if s.size == 0 {
		return Spec{}, fmt.Errorf("an address needs a length or a type: %s,8 or %[1]s,f64", s.name)
	}
	return s, nil
}

func (s *Spec) set(option string) error {
	length, err := strconv.ParseUint(option, 10, 16)
	switch {
	case accesses[option] != 0 && s.access == 0:
		s.access = accesses[option]
	case s.size == 0 && typeName.MatchString(option):
		bits, _ := strconv.ParseUint(option[1:], 10, 8)
		s.size, s.kind = bits/8, kinds[option[0]]
	case s.size == 0 && err == nil && length > 0:
		s.size = length
	default:
		return fmt.Errorf("%q does not fit: after commas come one of r, w and rw, and one length in bytes or type (i8 to i64, u8 to u64, f32, f64)", option)
	}
	return nil
}

// Traps reports whether the spec says which accesses to trap, which means nothing to Poll.
func (s Spec) Traps() bool { return s.access != 0 }

// Repeats reports whether the hits or values of two specs would go under one name.
func (s Spec) Repeats(other Spec) bool {
	return s.name == other.name && cmp.Or(s.access, writes) == cmp.Or(other.access, writes)
}

// shape applies the spec's length or type to a variable.
func (s Spec) shape(v symbols.Variable) symbols.Variable {
	if s.size == 0 || s.size == v.Size && s.kind == "" {
		return v
	}
	v.Size, v.Numbers, v.More = s.size, nil, false
	if s.size <= 8 && s.size&(s.size-1) == 0 {
		v.Numbers = []symbols.Number{{Size: s.size, Kind: cmp.Or(s.kind, recorder.Signed)}}
	}
	return v
}

// marker is the frame under which the hits hang.
func (s Spec) marker() *recorder.Symbol {
	verb := [...]string{0: "writes", writes: "writes", reads: "reads", reads | writes: "accesses"}[s.access]
	return recorder.WatchMarker(verb, s.name)
}

// A piece is what one debug register covers: 1, 2, 4 or 8 bytes, aligned to their number.
type piece struct{ addr, size uint64 }

// pieces divides a range. It stops at one more than there are Registers.
func pieces(addr, size uint64) (all []piece) {
	for size > 0 && len(all) <= Registers {
		n := uint64(8)
		for n > size || addr%n != 0 {
			n /= 2
		}
		all, addr, size = append(all, piece{addr, n}), addr+n, size-n
	}
	return all
}
