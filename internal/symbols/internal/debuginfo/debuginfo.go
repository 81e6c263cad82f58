// Package debuginfo finds the source line and the inlined calls of an address, and the types of variables, in
// little-endian DWARF 2 to 5.
//
// Package debug/dwarf wants whole sections in memory and parses every unit's abbreviations at once. This reader
// leaves the sections in their file. It keeps the address ranges of the units and, for the few units in use, where
// each function's entry is and points from which the line program can be resumed.
package debuginfo

import (
	"cmp"
	"io"
	"slices"
	"sort"
	"sync"
)

const (
	maxSteps       = 200 << 20 // fields read for one address, a few seconds; a file that needs more is given up
	maxSpans       = 1 << 20   // address ranges of a file's units, or of a unit's functions or lines
	maxUnits       = 1 << 20
	maxCachedBytes = 6 << 20 // for the units of a file, beside the one in use
)

// A File gives access to the DWARF of an ELF file.
type File struct {
	// Section returns the decompressed contents of a section such as ".debug_info", or nil. It is called once for each.
	Section func(name string) *io.SectionReader
	// IsCode reports whether the file has code at addr. Linkers leave the entries of discarded code at address 0.
	IsCode func(addr uint64) bool
	// Supplement returns the file into which dwz moved shared entries and strings, or nil.
	Supplement func() *File
}

// A Call is a place in a function's source.
type Call struct {
	Name string // mangled, or as in the source; empty when only the line is known
	File string
	Line int
}

// A Reader is safe for concurrent use.
type Reader struct {
	mu        sync.Mutex
	data      *data
	variables map[uint64]uint64 // by address, the offset of the entry
}

// New reads nothing yet.
func New(f *File) *Reader { return &Reader{data: newData(f, new(int))} }

type data struct {
	*File
	steps *int // spent on this address, shared with the supplement

	info, abbrev, line, str, lineStr, strOffsets, addr, ranges, rangeLists *section

	supplement  func() *data
	unitOffsets func() []uint64
	unitSpans   func() []span[uint64] // to the unit's offset
	units       map[uint64]*unit
}

func newData(f *File, steps *int) *data {
	open := func(name string) *section { return newSection(f, ".debug_"+name, steps) }
	d := &data{
		File: f, steps: steps, units: map[uint64]*unit{},
		info: open("info"), abbrev: open("abbrev"), line: open("line"), str: open("str"), lineStr: open("line_str"),
		strOffsets: open("str_offsets"), addr: open("addr"), ranges: open("ranges"), rangeLists: open("rnglists"),
	}
	d.unitOffsets, d.unitSpans = sync.OnceValue(d.listUnits), sync.OnceValue(d.indexUnits)
	d.supplement = sync.OnceValue(func() *data {
		if f.Supplement != nil {
			if other := f.Supplement(); other != nil {
				return newData(other, steps)
			}
		}
		return nil
	})
	return d
}

// Calls returns the calls at addr, the innermost inlined one first, or nil if nothing is known of it.
func (r *Reader) Calls(addr uint64) []Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := r.data
	if *d.steps > maxSteps {
		return nil
	}
	*d.steps = 0
	offset, ok := covering(d.unitSpans(), addr)
	if !ok {
		return nil
	}
	u := d.unitAt(offset)
	if u == nil {
		return nil
	}
	lines := u.lines()
	file, line, found := lines.find(addr)
	scopes := u.scopesAt(addr)
	if len(scopes) == 0 && found {
		return []Call{{File: lines.fileName(file), Line: line}}
	}
	var calls []Call
	for _, scope := range slices.Backward(scopes) {
		call := Call{Name: u.functionName(scope)}
		if found {
			call.File, call.Line = lines.fileName(file), line
		}
		calls = append(calls, call)
		file, line, found = scope.fields[callFile].number, int(int32(scope.fields[callLine].number)), scope.has(callFile)
	}
	return calls
}

func (d *data) listUnits() []uint64 {
	var offsets []uint64
	for c := d.info.at(0); len(offsets) < maxUnits; {
		start := c.offset()
		end, _ := c.initialLength()
		if !c.ok() {
			break
		}
		offsets = append(offsets, start)
		c.seek(end)
	}
	return offsets
}

// indexUnits reads the first entry of each unit, since clang writes no .debug_aranges.
func (d *data) indexUnits() []span[uint64] {
	var spans []span[uint64]
	for _, offset := range d.unitOffsets() {
		if u := d.readUnit(offset, true); u != nil {
			spans = u.appendSpans(spans, &u.root, offset)
		}
	}
	return sortSpans(spans)
}

// unitAt returns nil for a unit that cannot be read.
func (d *data) unitAt(offset uint64) *unit {
	u, ok := d.units[offset]
	if ok {
		return u
	}
	kept := 0
	for other, u := range d.units { // in random order
		if kept += u.weight(); kept > maxCachedBytes {
			kept -= u.weight()
			delete(d.units, other)
		}
	}
	u = d.readUnit(offset, false)
	d.units[offset] = u
	return u
}

// unitHolding returns the unit of the entry at offset, or nil.
func (d *data) unitHolding(offset uint64) *unit {
	offsets := d.unitOffsets()
	next, _ := slices.BinarySearch(offsets, offset)
	if next == 0 {
		return nil
	}
	return d.unitAt(offsets[next-1])
}

// A span ties a range of addresses to a value.
type span[T any] struct {
	low, high uint64
	value     T
}

func sortSpans[T any](spans []span[T]) []span[T] {
	slices.SortStableFunc(spans, func(a, b span[T]) int { return cmp.Compare(a.low, b.low) })
	return spans
}

// covering finds the span that holds addr and starts nearest to it. Spans overlap where the linker merged
// copies of a function; the first copy is the one that it kept.
func covering[T any](spans []span[T], addr uint64) (value T, ok bool) {
	const maxOverlap = 64
	next := sort.Search(len(spans), func(i int) bool { return spans[i].low > addr })
	for i := next - 1; i >= max(0, next-maxOverlap); i-- {
		if addr < spans[i].high {
			first := sort.Search(i, func(j int) bool { return spans[j].low >= spans[i].low })
			if addr < spans[first].high {
				i = first
			}
			return spans[i].value, true
		}
	}
	return value, false
}
