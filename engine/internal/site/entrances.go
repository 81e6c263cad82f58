package site

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"xtop/engine/internal/site/x86"
)

const (
	maxTable        = 16 << 10 // entries
	maxTableEntries = 1 << 20  // of all of a function's tables
	maxLabels       = 8        // addresses in a function that a table's entries may be relative to
)

// findEntrances lists where a function's exception handlers, jump tables and computed jumps lead. Listing too much
// is safe, so it does not work out which table a jump uses or how long that is: every address that the function
// names is read as a table, in each format, for as long as the entries are in code.
func (f *File) findEntrances(l *listing) error {
	for addr := l.Start; addr < l.End && l.golang == nil; {
		_, end, ok := f.frames.FuncRange(addr)
		if !ok || end <= addr {
			break
		}
		pads, ok := f.frames.LandingPads(addr)
		if !ok {
			return errors.New("its function's exception table is damaged")
		}
		l.entrances, addr = append(l.entrances, pads...), end
	}
	labels, data := f.references(l)
	l.entrances = append(l.entrances, labels...)
	l.opaque = f.namesRestartableSequence(data)

	var indirect []int
	for i := range l.insts {
		if l.insts[i].Flow == x86.JumpIndirect {
			indirect = append(indirect, i)
		}
	}
	if len(indirect) == 0 {
		return nil
	}
	f.readTables(l, labels, data)
	for _, i := range indirect {
		if f.staysInside(l, i) {
			l.switches = append(l.switches, i)
		} else {
			l.tails = append(l.tails, i)
		}
	}
	if len(l.switches) > 0 {
		// A table of labels in position-independent code may be empty until the loader fills it.
		before := len(l.entrances)
		for _, addr := range f.pointers() {
			if l.Holds(addr) && addr != l.Start {
				l.entrances = append(l.entrances, addr)
			}
		}
		l.opaque = l.opaque || len(l.tables) == 0 && len(l.entrances) == before
	}
	return nil
}

// references returns the addresses that instructions name, in the function itself and outside it.
func (f *File) references(l *listing) (labels, data []uint64) {
	add := func(addr uint64) {
		if l.Holds(addr) {
			labels = append(labels, addr)
		} else if f.elf.SpanAt(addr).Size > 0 {
			data = append(data, addr)
		}
	}
	for i := range l.insts {
		switch in := &l.insts[i]; {
		case in.Base == x86.IP && in.IsLEA():
			add(in.slot())
		case f.elf.Type == elf.ET_EXEC && !in.Direct():
			if add(uint64(in.Imm)); in.Base != x86.IP {
				add(uint64(in.Disp))
			}
		}
	}
	slices.Sort(labels)
	slices.Sort(data)
	return slices.Compact(labels), slices.Compact(data)
}

// namesRestartableSequence reports a function that has the kernel watch a range of its addresses, as tcmalloc does.
func (f *File) namesRestartableSequence(data []uint64) bool {
	return slices.ContainsFunc(f.elf.Sections, func(s *elf.Section) bool {
		return strings.HasPrefix(s.Name, "__rseq_cs") && slices.ContainsFunc(data, Range{s.Addr, s.Addr + s.Size}.Holds)
	})
}

func (f *File) readTables(l *listing, labels, data []uint64) {
	if len(labels) > maxLabels {
		labels = labels[:maxLabels]
	}
	budget := maxTableEntries
	for i, addr := range data {
		end := addr + 8*maxTable
		if i+1 < len(data) && f.isTable(l, data[i+1]) {
			end = min(end, data[i+1])
		}
		for _, base := range append([]uint64{0, addr}, labels...) {
			entries := f.readTable(l, Range{addr, end}, base)
			if budget -= len(entries); budget < 0 {
				l.opaque = true
				return
			}
			// A list of functions leads to this one's start at most.
			if slices.ContainsFunc(entries, func(to uint64) bool { _, ok := l.index(to); return ok && to != l.Start }) {
				l.tables, l.entrances = append(l.tables, entries), append(l.entrances, entries...)
			}
		}
	}
}

// isTable reports whether addr starts with the distance from itself to one of the function's instructions, so that
// the table before it ends there.
func (f *File) isTable(l *listing, addr uint64) bool {
	first := f.readTable(l, Range{addr, addr + 4}, addr)
	if len(first) == 0 {
		return false
	}
	_, ok := l.index(first[0])
	return ok
}

// readTable reads 32-bit distances from base, or addresses if base is 0, up to the first that no jump could take.
func (f *File) readTable(l *listing, r Range, base uint64) (entries []uint64) {
	const block = 256
	for at := r.Start; at < r.End; at += block {
		b := f.read(at, min(block, r.End-at))
		for len(b) >= 8 || base != 0 && len(b) >= 4 {
			var to uint64
			if base == 0 {
				to, b = binary.LittleEndian.Uint64(b), b[8:]
			} else {
				to, b = base+uint64(int32(binary.LittleEndian.Uint32(b))), b[4:]
			}
			if _, starts := l.index(to); !f.isCode(to) || to == 0 || l.Holds(to) && !starts {
				return entries
			}
			entries = append(entries, to)
		}
	}
	return entries
}

// staysInside tells a switch or a computed goto from a tail call. A function cannot leave with its frame in place;
// one that has none is told by how the target is computed.
func (f *File) staysInside(l *listing, i int) bool {
	const lookBack = 12
	jump := &l.insts[i]
	switch {
	case jump.Base == x86.IP:
		return false
	case f.hasFrame(l, jump.addr):
		return true
	case jump.Memory:
		return jump.Scale == 8 && len(l.tables) > 0
	}
	for _, in := range slices.Backward(l.insts[max(0, i-lookBack):i]) {
		if in.Sums(jump.RM) {
			return true
		}
		if in.Memory && in.Reg == jump.RM && !in.Keeps(jump.RM) {
			return in.Scale == 8 && len(l.tables) > 0
		}
	}
	return false
}
