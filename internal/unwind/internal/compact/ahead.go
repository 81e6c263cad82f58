package compact

import (
	"slices"

	"xtop/internal/unwind/internal/cfi"
)

// Mach-O's tables, __eh_frame too, are made for exceptions and so hold only at calls. A sample can fall in a prologue,
// an epilogue, or code that runs before the function decides to build a frame. So the instructions are followed from
// there to a call or a return, where the frame is known, and what they do on the way is taken back.

const maxFollowed = 512 // instructions, over all paths

// A CPU is a kind of processor.
type CPU struct {
	sp, fp, returnReg uint8
	// pushed is the number of bytes that a call puts on the stack.
	pushed int64
	row    func(entry, cfi.Reader) (cfi.Row, bool)
	decode func(code []byte, pc uint64) instruction
	// released reports whether an epilogue lies just before pc.
	released func(t *Table, pc uint64) bool
}

type flow uint8

const (
	stops    flow = iota // a trap, or not an instruction
	proceeds             // to the next
	branches             // to the target or the next
	jumps
	jumpsIndirectly // to a case of a switch, or to another function
	leaves
	calls
)

// An instruction is what one does to the flow and the frame.
type instruction struct {
	flow         flow
	size, target uint64
	grows        int64 // subtracted from the stack pointer
	// The registers are stored or loaded, one after the other, at this offset from the stack pointer as it was.
	stores, loads []uint8
	offset        int64
	// links is set if it points the frame pointer at that offset.
	links bool
	// loses is set if it gives the stack pointer a value that only the frame pointer can undo.
	loses bool
}

// A path is the effect of the instructions followed so far. Offsets are from the first stack pointer.
type path struct {
	pc             uint64
	sp             int64
	stored, loaded uint32 // a bit for each register, in the set of what came first
	from           [cfi.Columns]int64
	linked, lost   bool
	fp             int64
}

func (p *path) apply(in *instruction) {
	for _, reg := range in.stores {
		p.stored |= 1 << reg &^ p.loaded
	}
	for i, reg := range in.loads {
		if (p.stored|p.loaded)>>reg&1 == 0 {
			p.loaded, p.from[reg] = p.loaded|1<<reg, p.sp+in.offset+8*int64(i)
		}
	}
	if in.links {
		p.linked, p.fp = true, p.sp+in.offset
	}
	p.pc, p.sp, p.lost = p.pc+in.size, p.sp-in.grows, p.lost || in.loses
}

// lookAhead returns the row of the running instruction, if some path from it tells.
func (t *Table) lookAhead(pc uint64) (cfi.Row, bool) {
	var body *path // the end of a path that told nothing, and so is likely to be inside the frame
	seen := map[uint64]bool{}
	for pending := []path{{pc: pc}}; len(pending) > 0; {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for going := true; going && !seen[p.pc] && len(seen) < maxFollowed; {
			seen[p.pc] = true
			in := t.cpu.decode(t.code.at(t.read, p.pc), p.pc)
			if row, ok := t.conclude(&p, &in); ok {
				return row, true
			}
			switch in.flow {
			case proceeds:
				p.apply(&in)
			case branches:
				taken := p
				taken.pc = in.target
				pending = append(pending, taken)
				p.apply(&in)
			case jumps:
				p.pc = in.target
			default:
				going = false
			}
		}
		if body == nil && p.sp <= 0 {
			body = &p
		}
	}
	if body != nil {
		if row, ok := t.built(body.pc); ok {
			return t.takeBack(body, row)
		}
	}
	return cfi.Row{}, false
}

// conclude returns the row at the start of the path, if the frame is known before its next instruction.
func (t *Table) conclude(p *path, in *instruction) (cfi.Row, bool) {
	switch {
	case in.flow == leaves:
		return t.beforeReturn(p)
	case in.flow == jumpsIndirectly:
		if _, described := t.built(p.pc); !described || t.cpu.released(t, p.pc) { // stubs have no entries
			return t.beforeReturn(p)
		}
	case in.flow == calls || in.loses || slices.Contains(in.loads, t.cpu.fp):
		if row, ok := t.built(p.pc); ok && (in.flow == calls || row.CFA.Reg == t.cpu.fp) {
			return t.takeBack(p, row)
		}
	}
	return cfi.Row{}, false
}

// takeBack turns the row at the end of a path into that at its start.
func (t *Table) takeBack(p *path, row cfi.Row) (cfi.Row, bool) {
	switch base := row.CFA.Reg; {
	case row.CFA.Kind != cfi.InRegister || base == t.cpu.sp && p.lost:
		return row, false
	case base == t.cpu.sp:
		row.CFA.Offset += p.sp
	case base == t.cpu.fp && p.linked:
		row.CFA.Reg, row.CFA.Offset = t.cpu.sp, row.CFA.Offset+p.fp
	}
	var loaded uint32
	if row.CFA.Reg == t.cpu.sp {
		loaded = p.loaded
	}
	row.Regs = slices.DeleteFunc(row.Regs, func(r cfi.Rule) bool { return (p.stored|loaded)>>r.Column&1 != 0 })
	for reg := range uint8(cfi.Columns) {
		if loaded>>reg&1 != 0 {
			save(&row, reg, p.from[reg]-row.CFA.Offset)
		}
	}
	return row, row.CFA.Offset >= t.cpu.pushed
}

func (t *Table) beforeReturn(p *path) (cfi.Row, bool) {
	return t.takeBack(p, t.cpu.frame(t.cpu.sp, t.cpu.pushed))
}

// frame returns the row of a frame that ends at reg plus offset, and holds nothing but what a call puts there.
func (c *CPU) frame(reg uint8, offset int64) cfi.Row {
	row := cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Reg: reg, Offset: offset}, ReturnReg: c.returnReg}
	if c.pushed != 0 {
		save(&row, c.returnReg, -c.pushed)
	}
	return row
}

func save(row *cfi.Row, reg uint8, offset int64) {
	row.Regs = append(row.Regs, cfi.Rule{Kind: cfi.AtOffset, Column: reg, Offset: offset})
}

// A window holds the code that was read last.
type window struct {
	bytes [512]byte
	addr  uint64
	size  int
}

func (w *window) at(read cfi.Reader, pc uint64) []byte {
	const longest = 15
	if pc-w.addr >= uint64(w.size) || pc-w.addr+longest > uint64(len(w.bytes)) {
		w.addr, w.size = pc, read(w.bytes[:], pc)
	}
	return w.bytes[pc-w.addr : w.size]
}
