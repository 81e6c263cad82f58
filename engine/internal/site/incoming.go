package site

import (
	"slices"

	"xtop/engine/internal/site/x86"
)

const (
	// Only hand-written code branches into the middle of another function, and then within its own object file.
	// So branches are looked for this far around, and beyond that only in the parts that a function is known to have.
	neighbourhood = 1 << 20
	chunkSize     = 128 << 10
	maxChunks     = 256 // kept scanned
)

// A branch is some bytes that read as one, which may or may not start an instruction.
type branch struct{ from, to uint64 }

// incoming returns the addresses in l, past its start, that other code leads to: those that an instruction is known
// to branch to, and those that only may be entered.
func (f *File) incoming(l *listing) (certain, possible []uint64) {
	inside := Range{l.Start + 1, l.End}
	for _, s := range f.symbolsIn(inside) {
		if inside.Holds(s.Start) {
			possible = append(possible, s.Start)
		}
	}
	var others []*listing
	consider := func(addr uint64) bool {
		if slices.ContainsFunc(others, func(o *listing) bool { return o.Holds(addr) }) {
			return true
		}
		other, err := f.listing(addr)
		if err == nil {
			others = append(others, other)
		}
		return err == nil
	}
	for _, b := range f.branchesInto(inside) {
		if !l.Holds(b.from) && !consider(b.from) {
			possible = append(possible, b.to)
		}
	}
	for _, addr := range f.relatives(l) {
		consider(addr)
	}
	for _, other := range others {
		for i := range other.insts {
			if in := &other.insts[i]; in.Direct() && inside.Holds(in.target()) {
				certain = append(certain, in.target())
			}
		}
		for _, addr := range other.entrances {
			if inside.Holds(addr) {
				possible = append(possible, addr)
			}
		}
	}
	return certain, possible
}

// relatives returns addresses in the code that may belong to the same function as l.
func (f *File) relatives(l *listing) (addrs []uint64) {
	if parent, ok := f.parents[l.Start]; ok {
		addrs = append(addrs, parent)
	}
	for i := range l.insts {
		if in := &l.insts[i]; in.Direct() && !in.Calls() && !l.Holds(in.target()) {
			addrs = append(addrs, in.target())
		}
	}
	return append(addrs, f.tableParts(l)...)
}

// tableParts returns the addresses in cold parts that l's jump tables lead to.
func (f *File) tableParts(l *listing) (addrs []uint64) {
	for _, table := range l.tables {
		for _, to := range table {
			if l.Holds(to) || to == l.insts[l.size-1].end() || slices.Contains(addrs, to) {
				continue
			}
			// Only a part of a function starts with a frame. Anything else is past the table's end.
			part, _, err := f.locate(to)
			if err != nil || !f.hasFrame(part, part.Start) {
				break
			}
			addrs = append(addrs, to)
		}
	}
	return addrs
}

// branchesInto returns all that look like branches into r from the code around it.
func (f *File) branchesInto(r Range) (found []branch) {
	segment := f.segment(r.Start - 1)
	for at := r.Start - (r.Start-segment.Start)%chunkSize; at < r.End; at += chunkSize {
		for _, b := range f.chunkArrivals(at, segment) {
			if r.Holds(b.to) {
				found = append(found, b)
			}
		}
	}
	near := r.widen(x86.ShortBack+x86.ShortJumpLen, segment)
	for from, to := range x86.ShortBranches(f.read(near.Start, near.End-near.Start)) {
		if b := (branch{near.Start + uint64(from), near.Start + uint64(to)}); r.Holds(b.to) {
			found = append(found, b)
		}
	}
	return found
}

func (r Range) widen(distance uint64, limit Range) Range {
	return Range{max(limit.Start+distance, r.Start) - distance, min(limit.End, r.End+distance)}
}

func (f *File) chunkArrivals(start uint64, segment Range) []branch {
	found, ok := f.arrivals[start]
	if ok {
		return found
	}
	chunk := Range{start, start + chunkSize}
	for far := chunk.widen(neighbourhood, segment); far.Start < far.End; far.Start += chunkSize {
		for _, b := range f.chunkBranches(far.Start, segment) {
			if chunk.Holds(b.to) {
				found = append(found, b)
			}
		}
	}
	if len(f.arrivals) == maxChunks {
		clear(f.arrivals)
	}
	f.arrivals[start] = found
	return found
}

func (f *File) chunkBranches(start uint64, segment Range) []branch {
	found, ok := f.branches[start]
	if ok {
		return found
	}
	for from, to := range x86.FarBranches(f.read(start, chunkSize+x86.JumpLen)) {
		if b := (branch{start + uint64(from), start + uint64(to)}); segment.Holds(b.to) {
			found = append(found, b)
		}
	}
	if len(f.branches) == maxChunks {
		clear(f.branches)
	}
	f.branches[start] = found
	return found
}
