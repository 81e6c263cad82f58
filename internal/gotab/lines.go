package gotab

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"

	"xtop/internal/elffile"
)

const (
	inlineIndexTable = 2 // among a function's further value tables
	inlineTreeData   = 3 // among its data
	maxInlineDepth   = 256
	maxValueTable    = 16 << 20
)

// value looks pc up in a value table: pairs of varints, a zigzag change of the value and the length it lasts for.
func (f Func) value(table uint32, pc uint64) (int32, bool) {
	if table == 0 || pc < f.Entry {
		return 0, false
	}
	t := f.table
	r := bufio.NewReaderSize(io.NewSectionReader(t.data, int64(t.values)+int64(table), maxValueTable), 512)
	value := int32(-1)
	for end := f.Entry; ; {
		change, err := binary.ReadVarint(r)
		if err != nil || change == 0 && end != f.Entry {
			return 0, false
		}
		length, err := binary.ReadUvarint(r)
		if err != nil || length == 0 && change == 0 {
			return 0, false
		}
		value += int32(change)
		if end += length * t.quantum; pc < end {
			return value, true
		}
	}
}

// A Call is a place in a function's source.
type Call struct {
	Name, File string
	Line       int
}

// Calls returns the calls at pc, the innermost inlined one first and f last, or nil if f has no line for pc.
func (f Func) Calls(pc uint64) []Call {
	if _, ok := f.value(f.lines, pc); !ok {
		return nil
	}
	var calls []Call
	for range maxInlineDepth {
		name, callSite, inlined := f.inlinedAt(pc)
		if !inlined {
			break
		}
		calls = append(calls, f.call(name, pc))
		pc = callSite
	}
	return append(calls, f.call(f.name, pc))
}

func (f Func) call(name uint32, pc uint64) Call {
	t := f.table
	line, _ := f.value(f.lines, pc)
	call := Call{Name: t.name(name), Line: max(0, int(line))}
	if index, ok := f.value(f.files, pc); ok && index >= 0 {
		if file, ok := t.uint32At(t.units + 4*(uint64(f.unit)+uint64(index))); ok && file != math.MaxUint32 {
			call.File = elffile.StringAt(t.data, t.files+uint64(file))
		}
	}
	return call
}

// inlinedAt returns the name of the function inlined at pc, and an address whose line is that of the call.
func (f Func) inlinedAt(pc uint64) (name uint32, callSite uint64, ok bool) {
	t := f.table
	if t.funcData == 0 || f.extraTables <= inlineIndexTable || f.extraData <= inlineTreeData {
		return 0, 0, false
	}
	table, _ := t.uint32At(f.extras + 4*inlineIndexTable)
	index, ok := f.value(table, pc)
	if !ok || index < 0 {
		return 0, 0, false
	}
	tree, ok := t.uint32At(f.extras + 4*(uint64(f.extraTables)+inlineTreeData))
	if !ok || tree == math.MaxUint32 {
		return 0, 0, false
	}
	size, nameAt := uint64(16), uint64(4)
	if t.magic == magic118 {
		size, nameAt = 20, 12
	}
	var b [8]byte
	n, _ := t.file.ReadMemory(b[:], t.funcData+uint64(tree)+uint64(index)*size+nameAt)
	return le.Uint32(b[:]), f.Entry + uint64(le.Uint32(b[4:])), n == len(b)
}
