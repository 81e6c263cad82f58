// Package kernelbtf finds the offsets of a few fields in the running kernel's structures. A full BTF library takes
// tens of milliseconds to index the kernel's types; this makes one pass over them and decodes only what is asked for.
//
// BTF is a header, a sequence of types numbered from 1, and a string table. A type is three little-endian words
// (name, kind and item count, size or referred type) followed by data whose length depends on its kind.
package kernelbtf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

const (
	magic      = 0xeb9f
	headerSize = 24
	typeSize   = 12
	memberSize = 12
	maxNesting = 8

	kindStruct   = 4
	kindUnion    = 5
	kindTypedef  = 8
	kindVolatile = 9
	kindConst    = 10
	kindTypeTag  = 18
)

// trailer gives, for each kind, the bytes that follow a type: once, and for each of its items.
var trailer = [...]struct{ once, each int }{
	1: {4, 0}, 3: {12, 0}, 4: {0, 12}, 5: {0, 12}, 6: {0, 8}, 13: {0, 8}, 14: {4, 0}, 15: {0, 12}, 17: {4, 0}, 19: {0, 12},
}

var errMalformed = errors.New("malformed BTF")

// Types is an index of BTF data.
type Types struct {
	types, names []byte
	starts       []uint32 // by type id
	structs      []uint32 // ids
}

// Parse indexes data, which must not change while the result is used.
func Parse(data []byte) (*Types, error) {
	if len(data) < headerSize || binary.LittleEndian.Uint16(data) != magic {
		return nil, errMalformed
	}
	section := func(field int) []byte {
		start := uint64(word(data, 4)) + uint64(word(data, field))
		if end := start + uint64(word(data, field+4)); end <= uint64(len(data)) {
			return data[start:end]
		}
		return nil
	}
	t := &Types{types: section(8), names: section(16)}
	if t.types == nil || t.names == nil {
		return nil, errMalformed
	}
	t.starts = make([]uint32, 1, 1+len(t.types)/typeSize)
	for at := 0; at < len(t.types); {
		if at+typeSize > len(t.types) {
			return nil, errMalformed
		}
		kind, items := kindAndItems(t.types[at:])
		if kind >= len(trailer) {
			break // the length of a newer kind is unknown, but what precedes it may be enough
		}
		if kind == kindStruct {
			t.structs = append(t.structs, uint32(len(t.starts)))
		}
		t.starts = append(t.starts, uint32(at))
		if at += typeSize + trailer[kind].once + items*trailer[kind].each; at > len(t.types) {
			return nil, errMalformed
		}
	}
	return t, nil
}

// Offset returns the offset in bytes of a field named as in "task_struct.thread.fsbase".
func (t *Types) Offset(path string) (uint32, error) {
	names := strings.Split(path, ".")
candidates:
	for _, id := range t.structs {
		if !t.named(t.types[t.starts[id]:], names[0]) {
			continue
		}
		var total uint32
		for _, name := range names[1:] {
			budget := 1 << 16
			bits, inner, ok := t.member(id, name, maxNesting, &budget)
			if !ok {
				continue candidates
			}
			total, id = total+bits, inner
		}
		return total / 8, nil
	}
	return 0, fmt.Errorf("the kernel's BTF has no %s", path)
}

// member finds a field of type id, also inside its anonymous members. budget bounds the work on cyclic data.
func (t *Types) member(id uint32, name string, depth int, budget *int) (bits, fieldType uint32, ok bool) {
	if depth == 0 || id == 0 || int(id) >= len(t.starts) {
		return 0, 0, false
	}
	record := t.types[t.starts[id]:]
	kind, items := kindAndItems(record)
	switch kind {
	case kindTypedef, kindVolatile, kindConst, kindTypeTag:
		return t.member(word(record, 8), name, depth-1, budget)
	case kindStruct, kindUnion:
		for i := 0; i < items && *budget > 0; i++ {
			*budget--
			field := record[typeSize+i*memberSize:]
			offset := word(field, 8) & 0xffffff // the high byte is a bit field's width
			if t.named(field, name) {
				return offset, word(field, 4), true
			}
			if word(field, 0) != 0 {
				continue
			}
			if bits, fieldType, ok := t.member(word(field, 4), name, depth-1, budget); ok {
				return offset + bits, fieldType, true
			}
		}
	}
	return 0, 0, false
}

// named reports whether a type or member, which both start with their name's offset, has that name.
func (t *Types) named(record []byte, name string) bool {
	at := int(word(record, 0))
	if at >= len(t.names) {
		return false
	}
	rest, ok := bytes.CutPrefix(t.names[at:], []byte(name))
	return ok && len(rest) > 0 && rest[0] == 0
}

func kindAndItems(record []byte) (kind, items int) {
	info := word(record, 4)
	return int(info >> 24 & 0x7f), int(info & 0xffffff)
}

func word(b []byte, at int) uint32 { return binary.LittleEndian.Uint32(b[at:]) }
