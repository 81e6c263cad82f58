package unwind

import (
	"encoding/binary"
	"slices"

	"xtop/internal/unwind/internal/cfi"
	"xtop/recorder"
)

// The engine's hooks have no ELF file, and describe themselves in the process's memory; engine/internal/hook writes
// what is read here.
//
// A region of trampolines is a list of cells: four 32-bit sizes, the code, and rows that each say where in the
// program a thread would be from some address on. The hub, which they call, starts with a list of how deep the stack
// is in its first and last instructions. Everywhere else in it, a marked copy of the registers is on the stack.

// NewTrampolineTable returns the table of the region of trampolines that starts at an address of m.
func NewTrampolineTable(m Memory, start uint64) *Table {
	t := NewGeneratedTable(m)
	kept := keep(t.read, start, regionSize)
	t.hooks = func(addr uint64) rule {
		if r := trampolineRule(kept.read, start, addr); r != (rule{}) {
			return r
		}
		kept.renew() // the cell may be newer
		return trampolineRule(kept.read, start, addr)
	}
	return t
}

// NewHubTable returns the table of the hub that starts at an address of m.
func NewHubTable(m Memory, start uint64) *Table {
	t := NewGeneratedTable(m)
	kept := keep(t.read, start+depthsAt, pageSize)
	t.hooks = func(addr uint64) rule { return hubRule(kept.read, start, addr) }
	return t
}

const regionSize, depthsAt = 512 << 10, 0x1000

// A keepsake is a copy of what the hooks say of themselves, for samples that are handled after their process has ended.
type keepsake struct {
	from         cfi.Reader
	start, limit uint64
	bytes        []byte
}

func keep(from cfi.Reader, start, limit uint64) *keepsake {
	k := &keepsake{from: from, start: start, limit: limit}
	k.renew()
	return k
}

// renew reads up to the first page that has not been written.
func (k *keepsake) renew() {
	var fresh []byte
	for page := make([]byte, pageSize); uint64(len(fresh)) < k.limit; fresh = append(fresh, page...) {
		if k.from(page, k.start+uint64(len(fresh))) < pageSize || slices.Max(page) == 0 {
			break
		}
	}
	if len(fresh) >= len(k.bytes) {
		k.bytes = fresh
	}
}

func (k *keepsake) read(b []byte, addr uint64) int {
	return copy(b, k.bytes[min(addr-k.start, uint64(len(k.bytes))):])
}

func trampolineRule(read cfi.Reader, start, addr uint64) rule {
	const firstCell, maxRows = 32, 4096
	moved := func(pc, below uint64) rule {
		return rule{kind: ruleMoved, flags: afterCall | interrupter, cfaOffset: int32(pc - addr), count: uint8(below / wordSize)}
	}
	var b [24]byte
	le := binary.LittleEndian
	for cell := start + firstCell; cell < addr && cell-start < regionSize && read(b[:16], cell) == 16; {
		size, text, rows := uint64(le.Uint32(b[:])), uint64(le.Uint32(b[4:])), uint64(le.Uint32(b[8:]))
		if addr-cell >= size {
			if cell += size; size < 64 {
				break
			}
			continue
		}
		if to, jumps := jumpAt(read, addr); jumps && to-cell >= size {
			return moved(to, 0)
		}
		var r rule
		for i := range min(rows, maxRows) {
			if read(b[:], cell+16+text+i*uint64(len(b))) < len(b) || le.Uint64(b[:]) > addr {
				break
			}
			r = moved(le.Uint64(b[8:]), le.Uint64(b[16:]))
		}
		return r
	}
	return rule{}
}

func hubRule(read cfi.Reader, start, addr uint64) rule {
	const codeAt = depthsAt + 0x100
	var depths [codeAt - depthsAt]byte
	read(depths[:], start+depthsAt)
	for at := 0; at < len(depths); at += 4 {
		end, depth := binary.LittleEndian.Uint16(depths[at:]), int16(binary.LittleEndian.Uint16(depths[at+2:]))
		if addr-start-codeAt < uint64(end) {
			if depth < 0 {
				break
			}
			return frameOf(regSP, int32(depth)+callPush)
		}
	}
	return rule{kind: ruleHit, flags: afterCall}
}

// leaveHit steps from anywhere in a hook's program to its trampoline.
func (w *Walker) leaveHit() recorder.Cut {
	const mark, markAt, deepest = 0x7469682d706f7478, hitWords * wordSize, 4 << 10
	sp := w.regs[regSP]
	for hit := sp; hit-sp < deepest; hit += wordSize {
		word, ok := w.memory.Word(hit + markAt)
		if !ok {
			return recorder.CutStackCopy
		}
		if word != mark^hit {
			continue
		}
		for i, reg := range hitRegs {
			w.regs[reg], _ = w.memory.Word(hit + uint64(i)*wordSize)
		}
		w.regs[regPC], _ = w.memory.Word(hit + markAt + wordSize)
		w.regs[regSP], _ = w.memory.Word(hit + markAt + 2*wordSize)
		if w.regs[regSP]-hit > deepest { // from a stack of the hooks' own, back to a goroutine's
			w.memory.switchStack()
		}
		return recorder.Complete
	}
	return recorder.CutNoUnwindInfo
}
