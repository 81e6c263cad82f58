package site

import (
	"bytes"
	"slices"

	"xtop/engine/internal/site/x86"
	"xtop/internal/a64"
)

// maxCallees bounds the functions that Exits follows tail calls into.
const maxCallees = 128

// Exits returns the ways out of fn.
func (f *File) Exits(fn Func) (Exits, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, first, err := f.locate(fn.Addr)
	if err != nil {
		return Exits{}, &Refusal{Point{Kind: Return, Addr: fn.Addr, Go: fn.Go}, err.Error()}
	}
	w := exitWalk{File: f, parts: []part{newPart(l, first)}}
	for n := 0; n < len(w.parts); n++ {
		w.walk(w.parts[n])
	}
	return w.exits, nil
}

type exitWalk struct {
	*File
	parts []part
	exits Exits
}

// A part is the instructions of a listing that belong to the walk.
type part struct {
	*listing
	members []bool // nil if all do
}

// newPart takes of a joint listing only what can be reached from its instruction first.
func newPart(l *listing, first int) part {
	if !l.joint {
		return part{l, nil}
	}
	p := part{l, make([]bool, len(l.insts))}
	for work := []uint64{l.insts[first].addr}; len(work) > 0; work = work[1:] {
		i, ok := l.index(work[0])
		if !ok || p.members[i] {
			continue
		}
		p.members[i] = true
		in := &l.insts[i]
		if in.Continues() {
			work = append(work, in.end())
		}
		if in.Direct() && !in.Calls() {
			work = append(work, in.target())
		} else if slices.Contains(l.switches, i) {
			work = append(work, l.entrances...)
		}
	}
	return p
}

func (p part) has(addr uint64) bool {
	i, _ := p.index(addr)
	return p.Holds(addr) && (p.members == nil || p.members[i])
}

func (w *exitWalk) walk(p part) {
	l := p.listing
	for i := range l.size {
		switch in := &l.insts[i]; {
		case p.members != nil && !p.members[i]:
		case in.Flow == x86.Return:
			if point := l.point(Return, i); !l.joint || !slices.Contains(w.exits.Returns, point) {
				w.exits.Returns = append(w.exits.Returns, point)
			}
		case in.Flow == x86.JumpIndirect && in.Base == x86.IP:
			w.tail(l, i, in.slot())
		case in.Flow == x86.JumpIndirect && slices.Contains(l.tails, i):
			w.tail(l, i, 0)
		case in.Direct() && !in.Calls() && !l.Holds(in.target()):
			if slot, isStub := w.stubSlot(in.target()); isStub {
				w.tail(l, i, slot)
			} else if !w.follow(l, in.target()) && !w.hasFrame(l, in.addr) {
				w.tail(l, i, 0)
			}
		}
	}
	for _, to := range w.tableParts(l) {
		w.follow(l, to)
	}
	if l.fallsOut() && l.golang == nil && !l.joint {
		w.follow(l, w.pastNops(l.End))
	}
}

// follow adds the code at addr to the walk.
func (w *exitWalk) follow(from *listing, addr uint64) bool {
	if slices.ContainsFunc(w.parts, func(p part) bool { return p.has(addr) }) {
		return true
	}
	l, first, err := w.locate(addr)
	if err != nil {
		return false
	}
	isPart := addr != l.Start && !l.joint || w.hasFrame(l, addr)
	if !isPart && len(w.parts) >= maxCallees || len(w.parts) >= 4*maxCallees {
		return false
	}
	if _, known := w.parents[l.Start]; isPart || !known {
		w.parents[l.Start] = from.Start
	}
	w.parts = append(w.parts, newPart(l, first))
	return true
}

func (w *exitWalk) tail(l *listing, i int, slot uint64) {
	w.exits.Tails = append(w.exits.Tails, Tail{Point: l.point(TailCall, i), Slot: slot, Symbol: w.boundName(slot)})
}

func (f *File) pastNops(addr uint64) uint64 {
	if f.isARM64() {
		for code := f.read(addr, maxPadding); a64.At(code) == a64.Nop; code = code[a64.Size:] {
			addr += a64.Size
		}
		return addr
	}
	for code := f.read(addr, maxPadding); ; {
		in, ok := x86.Decode(code)
		if !ok || !in.IsNop() {
			return addr
		}
		code, addr = code[in.Len:], addr+uint64(in.Len)
	}
}

// stubSlot returns the pointer that the code at addr jumps through, if that is all it does, as in a PLT.
func (f *File) stubSlot(addr uint64) (uint64, bool) {
	if f.isARM64() {
		return a64.StubSlot(f.read(addr, 6*a64.Size), addr)
	}
	const loadIndex = "\x41\xbb" // mold's stubs put their number in r11
	for code := f.read(addr, 2*x86.MaxLen); ; {
		in, ok := x86.Decode(code)
		addr += uint64(in.Len)
		if !ok || !in.IsEndBranch() && !bytes.HasPrefix(code, []byte(loadIndex)) {
			return addr + uint64(in.Disp), ok && in.Flow == x86.JumpIndirect && in.Base == x86.IP
		}
		code = code[in.Len:]
	}
}

// boundName returns the symbol whose address the loader stores at slot, if any.
func (f *File) boundName(slot uint64) string {
	if slot == 0 {
		return ""
	}
	index, ok := f.imports()[slot]
	if !ok {
		return ""
	}
	table := f.elf.Dynsym()
	s, _ := table.At(index)
	return table.Name(s.NameOffset)
}
