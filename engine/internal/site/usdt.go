package site

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A USDT marker is a nop, and a note of type 3 and owner "stapsdt" in the section .note.stapsdt. The note holds
// three addresses (the nop, the section .stapsdt.base, the semaphore) and three strings (provider, name, arguments).
// If a tool has moved the code since it was linked, .stapsdt.base has moved as far.

const maxMarkerBytes = 16 << 20

// Markers returns the file's USDT markers.
func (f *File) Markers() ([]Marker, error) {
	notes, err := f.elf.SectionData(".note.stapsdt", maxMarkerBytes)
	if err != nil {
		return nil, fmt.Errorf("read USDT markers: %w", err)
	}
	var base uint64
	if s := f.elf.Section(".stapsdt.base"); s != nil {
		base = s.Addr
	}
	markers, err := parseMarkers(notes, base)
	for i := range markers {
		_, markers[i].Go = f.goFunc(markers[i].Addr)
		markers[i].arm64 = f.isARM64()
	}
	// A linker leaves the notes of the code that it discards.
	return slices.DeleteFunc(markers, func(m Marker) bool { return m.Addr == 0 || !f.isCode(m.Addr) }), err
}

func parseMarkers(notes []byte, base uint64) (markers []Marker, err error) {
	const headerSize, addressesSize, markerType = 12, 24, 3
	le := binary.LittleEndian
	errDamaged := errors.New("the file's USDT markers are damaged")
	for len(notes) >= headerSize {
		ownerEnd := headerSize + uint64(le.Uint32(notes))
		start := (ownerEnd + 3) &^ 3
		end := start + uint64(le.Uint32(notes[4:]))
		if end > uint64(len(notes)) {
			return nil, errDamaged
		}
		kind, owner, body := le.Uint32(notes[8:]), notes[headerSize:ownerEnd], notes[start:end]
		notes = notes[min((end+3)&^3, uint64(len(notes))):]
		if kind != markerType || string(owner) != "stapsdt\x00" {
			continue
		}
		texts := bytes.SplitN(body[min(addressesSize, len(body)):], []byte{0}, 4)
		if len(texts) < 4 {
			return nil, errDamaged
		}
		var shift uint64
		if linked := le.Uint64(body[8:]); base != 0 && linked != 0 {
			shift = base - linked
		}
		m := Marker{
			Point:    Point{Kind: Instruction, Addr: le.Uint64(body) + shift},
			Provider: string(texts[0]), Name: string(texts[1]), Args: string(texts[2]),
		}
		if semaphore := le.Uint64(body[16:]); semaphore != 0 {
			m.Semaphore = semaphore + shift
		}
		markers = append(markers, m)
	}
	return markers, nil
}

// The layout of libbpf's struct __bpf_usdt_spec: twelve arguments, a cookie and a count. An argument is a value or an
// offset (8 bytes), its kind (1), an index register's offset and scale (2, since libbpf 1.7), a spare byte, a
// register's offset in pt_regs (2), whether it is signed (1), and the bits to shift out (1).
const (
	maxArgs  = 12
	argSize  = 16
	specSize = maxArgs*argSize + 16
)

const (
	argConstant = iota
	argRegister
	argMemory
	argIndexed
)

// Spec returns the marker's value in libbpf's __bpf_usdt_specs map, whose values have size bytes.
func (m Marker) Spec(size int, cookie uint64) ([]byte, error) {
	if size != specSize {
		return nil, fmt.Errorf("__bpf_usdt_specs has values of %d bytes, and libbpf's have %d", size, specSize)
	}
	args := strings.Fields(strings.ReplaceAll(m.Args, ", ", ","))
	if len(args) > maxArgs {
		return nil, fmt.Errorf("%s:%s has %d arguments, and at most %d can be read", m.Provider, m.Name, len(args), maxArgs)
	}
	spec := make([]byte, specSize)
	for i, arg := range args {
		text, names := arg, savedRegisters
		if m.arm64 {
			text, names = respell(arg), arm64Registers
		}
		if !encodeArg(spec[i*argSize:], text, names) {
			return nil, fmt.Errorf("argument %d of %s:%s is at %q, which libbpf's usdt.bpf.h cannot read", i+1, m.Provider, m.Name, arg)
		}
	}
	binary.LittleEndian.PutUint64(spec[maxArgs*argSize:], cookie)
	binary.LittleEndian.PutUint16(spec[maxArgs*argSize+8:], uint16(len(args)))
	return spec, nil
}

// argPattern matches SIZE@ and then $CONSTANT, %REGISTER or OFFSET(%BASE,%INDEX,SCALE).
var argPattern = regexp.MustCompile(`^(-?)([1248])f?@(?:\$(-?\w+)|%(\w+)|(-?\w*)\(%(\w+)(?:,%(\w+)(?:,([1248]))?)?\))$`)

// arm64Pattern matches SIZE@ and then CONSTANT, REGISTER or [BASE,OFFSET].
var arm64Pattern = regexp.MustCompile(`^(.*@)(?:(-?\d\w*)|[wx]zr|(\w+)|\[(\w+)(?:,#?(-?\d\w*))?\])$`)

// respell writes an arm64 argument as x86-64's are, or returns "".
func respell(arg string) string {
	switch match := arm64Pattern.FindStringSubmatch(arg); {
	case match == nil:
		return ""
	case match[3] != "":
		return match[1] + "%" + match[3]
	case match[4] != "":
		return match[1] + match[5] + "(%" + match[4] + ")"
	default:
		return match[1] + "$" + cmp.Or(match[2], "0")
	}
}

func encodeArg(b []byte, text string, registers []string) bool {
	match := argPattern.FindStringSubmatch(text)
	if match == nil {
		return false
	}
	signed, size, constant, register, offset, base, index, scale := match[1], match[2], match[3], match[4], match[5], match[6], match[7], match[8]
	value, ok := parseNumber(constant + offset)
	binary.LittleEndian.PutUint64(b, value)
	if constant == "" {
		at, known := registerOffset(registers, register+base)
		binary.LittleEndian.PutUint16(b[12:], at)
		ok = ok && known
	}
	switch {
	case constant != "":
		b[8] = argConstant
	case register != "":
		b[8] = argRegister
	case index == "":
		b[8] = argMemory
	default: // an older usdt.bpf.h answers that it does not know this kind
		at, known := registerOffset(registers, index)
		b[8], ok = argIndexed, ok && known
		binary.LittleEndian.PutUint16(b[9:], at|uint16(strings.Index("1248", scale))<<12)
	}
	b[14], b[15] = byte(len(signed)), 64-8*(size[0]-'0')
	return ok
}

func parseNumber(text string) (uint64, bool) {
	if signed, err := strconv.ParseInt(text, 0, 64); err == nil || text == "" {
		return uint64(signed), true
	}
	unsigned, err := strconv.ParseUint(text, 0, 64)
	return unsigned, err == nil
}

// savedRegisters lists the names of each register in the order of pt_regs.
var savedRegisters = []string{
	"r15 r15d r15w r15b", "r14 r14d r14w r14b", "r13 r13d r13w r13b", "r12 r12d r12w r12b", "rbp ebp bp bpl", "rbx ebx bx bl",
	"r11 r11d r11w r11b", "r10 r10d r10w r10b", "r9 r9d r9w r9b", "r8 r8d r8w r8b", "rax eax ax al", "rcx ecx cx cl",
	"rdx edx dx dl", "rsi esi si sil", "rdi edi di dil", "", "rip", "", "", "rsp esp sp spl",
}

var arm64Registers = func() (names []string) {
	for n := range 31 {
		names = append(names, fmt.Sprintf("x%d w%d", n, n))
	}
	return append(names, "sp")
}()

func registerOffset(registers []string, name string) (uint16, bool) {
	i := slices.IndexFunc(registers, func(names string) bool { return slices.Contains(strings.Fields(names), name) })
	return uint16(8 * i), i >= 0
}
