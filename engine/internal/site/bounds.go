package site

import (
	"sort"

	"xtop/internal/gotab"
)

// goFunc returns the Go function at addr. C code and padding between Go functions have no stack depth.
func (f *File) goFunc(addr uint64) (gotab.Func, bool) {
	if f.golang == nil {
		return gotab.Func{}, false
	}
	fn, ok := f.golang.Func(addr)
	if ok {
		_, ok = fn.SPDelta(addr)
	}
	return fn, ok
}

// bounds returns the stretch of code around addr that must be read as one: a function or one of its cold parts.
// In assembly, symbols and unwind entries overlap in any way, and all that do are joined.
func (f *File) bounds(addr uint64) (Range, bool) {
	if fn, ok := f.goFunc(addr); ok {
		size := sort.Search(int(fn.End-fn.Entry), func(i int) bool {
			_, covered := fn.SPDelta(fn.Entry + uint64(i))
			return !covered
		})
		r := Range{fn.Entry, fn.Entry + uint64(size)}
		return r, r.Holds(addr)
	}
	const maxJoins = 16
	r, known := Range{addr, addr + 1}, false
	for range maxJoins {
		before := r
		join := func(start, end uint64) { r, known = Range{min(r.Start, start), max(r.End, end)}, true }
		for _, edge := range []uint64{r.Start, r.End - 1} {
			if start, end, ok := f.frames.FuncRange(edge); ok && !f.bare.Holds(addr) {
				join(start, end)
			}
		}
		for _, s := range f.symbolsIn(r) {
			if s.Start < r.End && r.Start < s.End && s.Start < s.End {
				join(s.Start, s.End)
			}
		}
		if r == before && !known && f.bare.Holds(addr) {
			return f.gap(addr)
		} else if r == before {
			return r, known
		}
	}
	return Range{}, false
}

// gap returns the code around addr that lies between two symbols, without the padding of the first. It may hold many
// functions.
func (f *File) gap(addr uint64) (Range, bool) {
	r := f.bare
	for _, s := range f.symbols() {
		switch {
		case s.Start == s.End:
		case s.End <= addr:
			r.Start = max(r.Start, s.End)
		default:
			r.End = min(r.End, s.Start)
		}
	}
	r.Start = min(f.pastNops(r.Start), alignUp(r.Start))
	return r, r.Start <= addr && addr < r.End
}

// alignment is that of functions, where they have any.
const alignment = 16

func alignUp(addr uint64) uint64 { return (addr + alignment - 1) &^ (alignment - 1) }

// symbolsIn returns the extents of at least the symbols that touch r.
func (f *File) symbolsIn(r Range) []Range {
	chunk := r.Start / chunkSize
	if r.End/chunkSize != chunk {
		return f.symbols()
	}
	found, ok := f.extents[chunk]
	if !ok {
		for _, s := range f.symbols() {
			if s.Start/chunkSize <= chunk && chunk <= s.End/chunkSize {
				found = append(found, s)
			}
		}
		f.extents[chunk] = found
	}
	return found
}

// hasFrame reports whether the stack is known to hold more than the return address at addr.
func (f *File) hasFrame(l *listing, addr uint64) bool {
	if l.golang != nil {
		depth, _ := l.golang.SPDelta(addr)
		return depth != 0
	}
	return f.frames.HasFrame(addr)
}
