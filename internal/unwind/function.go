package unwind

import "xtop/internal/unwind/internal/cfi"

// covering calls use, under the table's lock, with the best section that covers addr and the bounds that it gives.
func (t *Table) covering(addr uint64, use func(s *cfi.Section, start, end uint64)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open()
	for _, section := range t.sections {
		if start, end, ok := section().FuncRange(addr); ok {
			use(section(), start, end)
			return true
		}
	}
	return false
}

// FuncStart returns the first address of the function that holds addr, if call frame information covers it.
func (t *Table) FuncStart(addr uint64) (uint64, bool) {
	start, _, ok := t.FuncRange(addr)
	return start, ok
}

// FuncRange is FuncStart with the function's end. A cold part counts as a function of its own.
func (t *Table) FuncRange(addr uint64) (start, end uint64, ok bool) {
	if t.file != nil && t.file.MachO != nil {
		return t.file.MachO.Function(addr)
	}
	ok = t.covering(addr, func(_ *cfi.Section, from, to uint64) { start, end = from, to })
	return start, end, ok
}

// LandingPads returns where exceptions resume the function that holds addr, and false if its table is damaged.
func (t *Table) LandingPads(addr uint64) (pads []uint64, ok bool) {
	ok = true
	t.covering(addr, func(s *cfi.Section, _, _ uint64) { pads, ok = s.LandingPads(addr) })
	return pads, ok
}

// HasFrame reports whether call frame information puts more than the return address on the stack at addr.
func (t *Table) HasFrame(addr uint64) (has bool) {
	t.covering(addr, func(s *cfi.Section, _, _ uint64) {
		row, ok := s.Row(addr)
		has = ok && (row.CFA.Kind != cfi.InRegister || row.CFA.Reg != regSP || row.CFA.Offset != callPush)
	})
	return has
}
