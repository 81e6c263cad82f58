package verify

import (
	"fmt"
	"slices"

	"xtop/engine/internal/bounds"
)

// slotAt returns the cell that holds a byte of the stack, and the byte's position in it.
func slotAt(offset int) (index, position int) {
	return registers + (-offset-1)/slotSize, offset & (slotSize - 1)
}

func shift(op bounds.Op, set bounds.Set, bytes int) bounds.Set {
	switch bytes {
	case 0:
		return set
	case slotSize:
		return bounds.Exactly(0)
	}
	return bounds.Apply(op, true, set, bounds.Exactly(uint64(8*bytes)))
}

// checkInitialised may take the rest of a slot that is partly written for padding, which compilers leave as it is.
func (v *verifier) checkInitialised(f *frame, start, end int, pads bool) error {
	for offset := start; offset < end; offset++ {
		index, position := slotAt(offset)
		slot := f.cell(index)
		blank := slot.blank>>position&1 != 0
		if slot.value == nil || blank && !pads {
			return fmt.Errorf("the stack at r10%+d is not initialised", offset)
		}
		if padded := v.facts.Padded[f.entry]; blank && !slices.Contains(padded, offset-position) {
			v.facts.Padded[f.entry] = append(padded, offset-position)
		}
		slot.origin.require(present)
	}
	return nil
}

// write puts the low bytes of c in one slot. Unless it is sure to happen, it initialises nothing, and c is unknown.
func (f *frame) write(offset, size int, c cell, sure bool) {
	index, position := slotAt(offset)
	slot := f.cell(index)
	if slot.value == nil {
		if !sure {
			return
		}
		slot = cell{value: unknown, blank: 0xff}
	}
	if missing := index + 1 - len(f.cells); missing > 0 {
		f.cells = append(f.cells, make([]cell, missing)...)
	}
	if sure && size == slotSize {
		f.cells[index] = c
		return
	}
	if sure {
		slot.blank &^= uint8((1<<size - 1) << position)
	}
	// The parts are added, not or-ed, because a sum keeps their ranges.
	merged := shift(bounds.Lsh, c.bits().Truncate(8*size), position)
	merged = bounds.Apply(bounds.Add, true, merged, slot.bits().Truncate(8*position))
	merged = bounds.Apply(bounds.Add, true, merged, shift(bounds.Lsh, shift(bounds.Rsh, slot.bits(), position+size), position+size))
	f.cells[index] = cell{numberIn(merged), both(slot.origin, c.origin), slot.blank}
}

// overwrite forgets what p held, if it is on the stack. At least the given number of bytes are written.
func (s *state) overwrite(p place, least int) {
	if p.kind != stack {
		return
	}
	fill := func(start, end int, sure bool) {
		for start < end {
			size := min(end-start, slotSize-start&(slotSize-1))
			s.frames[p.frame].write(start, size, cell{value: unknown}, sure)
			start += size
		}
	}
	if !p.fixed() {
		least = 0
	}
	fill(p.first, p.first+least, true)
	fill(p.first+least, p.last+p.size, false)
}
