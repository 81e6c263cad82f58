// Package gotab reads the tables that the Go runtime uses for its own tracebacks, which stripping leaves in place.
// It covers 64-bit little-endian programs built by Go 1.18 and later.
//
// The pclntab starts with a header that locates five arrays: function names, a file list for each compilation
// unit, file names, value tables, and the functions. A value table maps ranges of a function's addresses to a
// number: the stack depth, a line, a file, or an index into the function's tree of inlined calls. The start of the
// code and of those trees is in the runtime's moduledata. Only the list of function entries is kept in memory.
package gotab

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"sort"

	"xtop/internal/elffile"
)

const (
	magic118   = 0xfffffff0
	magic120   = 0xfffffff1
	headerSize = 72
	maxFuncs   = 4 << 20
)

// ErrNotGo reports a file that has no Go tables of a version that this package reads.
var ErrNotGo = errors.New("no Go 1.18+ function table")

var le = binary.LittleEndian

// A Table is the function table of one file. It is safe for concurrent use.
type Table struct {
	file *elffile.File
	data *io.SectionReader // from the header on
	header
	text, funcData uint64 // addresses that offsets in the table are relative to
	entries        []byte // pairs of 32-bit offsets, to the code and to the record; the last only ends the code
}

type header struct {
	magic     uint32
	quantum   uint64 // value tables count addresses in these units
	funcCount uint64
	textStart uint64 // 0 since Go 1.26, and where it needs relocation

	names, units, files, values, funcs uint64 // offsets from the header
}

func readHeader(f *elffile.File, addr uint64) (header, bool) {
	var b [headerSize]byte
	n, _ := f.ReadMemory(b[:], addr)
	word := func(i int) uint64 { return le.Uint64(b[8*i:]) }
	h := header{
		magic: le.Uint32(b[:]), quantum: uint64(b[6]), funcCount: word(1), textStart: word(3),
		names: word(4), units: word(5), files: word(6), values: word(7), funcs: word(8),
	}
	known := n == len(b) && (h.magic == magic118 || h.magic == magic120) && b[7] == 8 && h.quantum != 0
	ordered := headerSize <= h.names && h.names < h.units && h.units <= h.files && h.files <= h.values &&
		h.values <= h.funcs && h.funcs < f.SpanAt(addr).Size
	return h, known && ordered && 0 < h.funcCount && h.funcCount <= maxFuncs
}

// New finds the file's table. For a file that is not Go it quickly returns ErrNotGo.
func New(f *elffile.File) (*Table, error) {
	for addr := range candidates(f) {
		h, ok := readHeader(f, addr)
		if !ok {
			continue
		}
		span := f.SpanAt(addr)
		t := &Table{file: f, data: f.Reader(span), header: h}
		if !t.locateCode(addr) {
			continue // a Go program embedded in this one
		}
		list := elffile.Span{Offset: span.Offset + h.funcs, Size: 8*h.funcCount + 4}
		if !f.Holds(list) {
			return nil, fmt.Errorf("read Go function table: %w", io.ErrUnexpectedEOF)
		}
		t.entries = make([]byte, list.Size)
		if _, err := io.ReadFull(f.Reader(list), t.entries); err != nil {
			return nil, fmt.Errorf("read Go function table: %w", err)
		}
		return t, nil
	}
	return nil, ErrNotGo
}

// Flags describe a function to an unwinder.
type Flags uint8

// The flags of a function.
const (
	TopFrame Flags = 1 << iota // the root of its stack, such as runtime.goexit
	SPWrite                    // sets the stack pointer in a way that SPDelta cannot tell
	Assembly
)

// A Func is a Go function.
type Func struct {
	Entry, End uint64 // End includes the padding before the next function
	Flags      Flags
	// ID is 0 for all but the runtime's special functions and wrappers. The numbering changes between releases,
	// so tell them apart by Name.
	ID uint8

	table                  *Table
	name, unit             uint32
	spTable, files, lines  uint32 // offsets of value tables; 0 for none
	extras                 uint64 // where the offsets of further value tables start, and then those of data
	extraTables, extraData uint32
}

func (t *Table) entry(i int) uint64 { return t.text + uint64(le.Uint32(t.entries[8*i:])) }

// Func returns the function that holds pc, an address as the file gives it.
func (t *Table) Func(pc uint64) (Func, bool) {
	count := int(t.funcCount)
	if pc < t.entry(0) || pc >= t.entry(count) {
		return Func{}, false
	}
	i := sort.Search(count, func(i int) bool { return t.entry(i+1) > pc })
	record := t.funcs + uint64(le.Uint32(t.entries[8*i+4:]))
	b := make([]byte, 44)
	if t.magic == magic118 {
		b = b[:40] // no start line
	}
	if n, _ := t.data.ReadAt(b, int64(record)); n < len(b) {
		return Func{}, false
	}
	tail := b[len(b)-4:]
	return Func{
		Entry: t.entry(i), End: t.entry(i + 1), ID: tail[0], Flags: Flags(tail[1]),
		table: t, name: le.Uint32(b[4:]), unit: le.Uint32(b[32:]),
		spTable: le.Uint32(b[16:]), files: le.Uint32(b[20:]), lines: le.Uint32(b[24:]),
		extras: record + uint64(len(b)), extraTables: le.Uint32(b[28:]), extraData: uint32(tail[3]),
	}, true
}

// Name reads the function's name: "net/http.(*Server).Serve".
func (f Func) Name() string { return f.table.name(f.name) }

func (t *Table) name(offset uint32) string { return elffile.StringAt(t.data, t.names+uint64(offset)) }

// SPDelta returns how far the stack pointer at pc lies below its value at the function's entry.
func (f Func) SPDelta(pc uint64) (int32, bool) { return f.value(f.spTable, pc) }

// SPDelta is Func followed by its SPDelta.
func (t *Table) SPDelta(pc uint64) (int32, bool) {
	f, ok := t.Func(pc)
	if !ok {
		return 0, false
	}
	return f.SPDelta(pc)
}

func (t *Table) uint32At(offset uint64) (uint32, bool) {
	var b [4]byte
	n, _ := t.data.ReadAt(b[:], int64(offset))
	return le.Uint32(b[:]), n == len(b)
}

// Named yields the functions whose names start with prefix. It streams over the names and then over the records.
func (t *Table) Named(prefix string) iter.Seq[Func] {
	return func(yield func(Func) bool) {
		_, start, size := t.data.Outer()
		names := map[uint32]bool{}
		for at := range t.file.Search(elffile.Span{Offset: uint64(start) + t.names, Size: t.units - t.names}, []byte(prefix)) {
			names[uint32(at)] = true
		}
		records := bufio.NewReaderSize(io.NewSectionReader(t.data, int64(t.funcs), size), 64<<10)
		for i, at := 0, 0; i < int(t.funcCount) && len(names) > 0; i++ {
			skipped, _ := records.Discard(int(le.Uint32(t.entries[8*i+4:])) - at)
			at += skipped
			if head, err := records.Peek(8); err == nil && names[le.Uint32(head[4:])] {
				if f, ok := t.Func(t.entry(i)); ok && !yield(f) {
					return
				}
			}
		}
	}
}

// Preemptible reports whether a signal may park a goroutine at pc, to resume there at any later time.
func (f Func) Preemptible(pc uint64) bool {
	const unsafePoint = -2 // in the first of the further value tables
	if f.Flags&Assembly != 0 {
		return false
	}
	if f.extraTables == 0 {
		return true
	}
	table, _ := f.table.uint32At(f.extras)
	value, ok := f.value(table, pc)
	return !ok || value != unsafePoint
}
