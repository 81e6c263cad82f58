package site

import (
	"fmt"
	"slices"

	"xtop/engine/internal/site/x86"
	"xtop/internal/a64"
	"xtop/internal/elffile"
	"xtop/internal/gotab"
)

// This file reads arm64 code, and arm64_patch.go changes it. Its listings give each instruction's length, flow and
// target in x86-64's terms, which is all that finding a function's points takes.

var arm64Flows = [...]x86.Flow{
	a64.Next: x86.Next, a64.Branch: x86.Branch, a64.Jump: x86.Jump, a64.Call: x86.Call,
	a64.JumpIndirect: x86.JumpIndirect, a64.CallIndirect: x86.CallIndirect, a64.Return: x86.Return, a64.Trap: x86.Trap,
}

func (l *listing) word(i int) a64.Inst { return a64.At(l.code[i*a64.Size:]) }

func (f *File) decodeARM64(l *listing) error {
	const nop = 0x90
	if l.Start%a64.Size != 0 || l.End%a64.Size != 0 {
		return fmt.Errorf("its function holds data at %#x", l.End&^(a64.Size-1))
	}
	l.size = int(l.End-l.Start) / a64.Size
	l.insts = make([]instruction, l.size)
	for i := range l.insts {
		in, word := &l.insts[i], l.word(i)
		in.addr, in.Len, in.Flow, in.Base = l.Start+uint64(i*a64.Size), a64.Size, arm64Flows[word.Flow()], x86.None
		if to, direct := word.Target(in.addr); direct {
			in.Imm = int64(to - in.end())
		}
		switch {
		case word == a64.Nop:
			in.Op = nop
		case word.Flow() == a64.JumpIndirect && f.switches(l, i):
			l.switches = append(l.switches, i)
		case word.Flow() == a64.JumpIndirect:
			l.tails = append(l.tails, i)
		}
	}
	for i := range l.insts { // constants among the code may look like any instruction
		if addr, size := l.word(i).Literal(l.insts[i].addr); size > 0 && !l.insts[i].Pinned {
			for at := addr; at < addr+size && l.Holds(at); at += a64.Size {
				data := &l.insts[(at-l.Start)/a64.Size]
				data.Flow, data.Pinned = x86.Trap, true
			}
		}
	}
	return nil
}

// switches reports whether an indirect jump stays in its function: it has a frame, or its register is a sum of two or,
// in Go, an element of a table.
func (f *File) switches(l *listing, jump int) bool {
	const reach = 4
	r := l.word(jump).Through()
	for i := jump - 1; i >= max(0, jump-reach); i-- {
		if l.word(i).MayWrite(r) {
			if l.word(i).AddsRegister() {
				return true
			}
			break
		}
	}
	return l.golang != nil && l.golang.Flags&gotab.Assembly == 0 || f.hasFrame(l, l.insts[jump].addr)
}

// addresses returns those that the code computes.
func (l *listing) addresses() (found []uint64) {
	pages := map[a64.Reg]uint64{}
	for i := range l.size {
		if r, addr, ok := l.word(i).Address(l.insts[i].addr); ok {
			pages[r], found = addr, append(found, addr)
		} else if _, from, amount, ok := l.word(i).AddsImmediate(); ok && pages[from] != 0 {
			found = append(found, pages[from]+uint64(amount))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// entryARM64 skips what must stay first in a function: the landing pad of indirect calls, which may also sign the
// return address, or Go's stack check.
func (l *listing) entryARM64(first int) int {
	const longest, goroutine, lowerOrSame = 8, 28, 0x54000009
	if a, ok := l.word(first).Access(); ok && l.golang != nil && a.Load && a.Base == goroutine && (a.Offset == 16 || a.Offset == 24) {
		for i := first; i < first+longest && i+1 < l.size; i++ {
			if l.word(i)&0xff00001f == lowerOrSame {
				return i + 1
			}
		}
	}
	for l.word(first).IsLandingPad() && first+1 < l.size {
		first++
	}
	return first
}

// setsX0 reports whether instruction i is seen to write the result's register.
func (l *listing) setsX0(i int) bool {
	word := l.word(i)
	a, _ := word.Access()
	return word == a64.Syscall || word.WritesGeneral() && word&31 == 0 || a.Load && a.Regs[1] == 0
}

// arm64's numbers.
const arm64Unmap, arm64SignalReturn, arm64Exit = 215, 139, 93

func (f *File) syscallsARM64() (found []Syscall, missed []uint64) {
	for _, p := range f.elf.Progs {
		if !isExecutable(p) {
			continue
		}
		for offset := range f.elf.Search(elffile.Span{Offset: p.Off, Size: p.Filesz}, a64.Append(nil, a64.Syscall)) {
			addr := p.Vaddr + offset
			if s, ok := f.syscallARM64(addr); ok {
				found = append(found, s)
			} else if addr%a64.Size == 0 && f.likelySyscallARM64(addr) >= 0 {
				missed = append(missed, addr)
			}
		}
	}
	return found, missed
}

func (f *File) syscallARM64(addr uint64) (s Syscall, ok bool) {
	l, i, err := f.locate(addr)
	if err != nil || l.insts[i].Pinned {
		return s, false
	}
	s = Syscall{Enter: l.point(SyscallEnter, i), Exit: Point{SyscallExit, l.insts[i].end(), l.golang != nil}, Number: -1}
	if s.Among = l.numbers(i); len(s.Among) == 1 {
		s.Number = s.Among[0]
	}
	// musl's __unmapself makes these two calls with no stack in between.
	unmaps := s.Number == arm64Unmap && f.likelySyscallARM64(addr+2*a64.Size) == arm64Exit ||
		s.Number == arm64Exit && f.likelySyscallARM64(addr-2*a64.Size) == arm64Unmap
	return s, s.Number != arm64SignalReturn && !unmaps
}

// numbers returns those that a system call has on the ways to instruction i, or nil if any is not known.
func (l *listing) numbers(i int) (values []int) {
	const maxVisits = 256
	seen := map[int]bool{i: true}
	for work := []int{i}; len(work) > 0; work = work[1:] {
		ways := l.branchesInto(work[0])
		if at := work[0] - 1; at >= 0 && l.insts[at].Continues() {
			ways = append(ways, at)
		}
		// The start of a function may be reached from anywhere, and so may a case of a switch.
		if len(ways) == 0 && l.word(work[0]) != a64.Nop || len(seen) > maxVisits {
			return nil
		}
		for _, from := range ways {
			to, value, constant := l.word(from).Constant()
			switch {
			case constant && to == a64.CallNumber && !slices.Contains(values, value):
				values = append(values, value)
			case constant && to == a64.CallNumber:
			case l.word(from).MayWrite(a64.CallNumber), from == 0:
				return nil
			case !seen[from]:
				seen[from], work = true, append(work, from)
			}
		}
	}
	return values
}

// branchesInto returns the direct branches and jumps to instruction i.
func (l *listing) branchesInto(i int) (from []int) {
	for j := range l.insts {
		if in := &l.insts[j]; in.Direct() && !in.Calls() && in.target() == l.insts[i].addr {
			from = append(from, j)
		}
	}
	return from
}

func (f *File) likelySyscallARM64(addr uint64) int {
	const reach = 8
	if a64.At(f.read(addr, a64.Size)) != a64.Syscall {
		return -1
	}
	for at := addr - a64.Size; addr-at <= reach*a64.Size; at -= a64.Size {
		word := a64.At(f.read(at, a64.Size))
		if to, value, ok := word.Constant(); ok && to == a64.CallNumber {
			return value
		} else if word.MayWrite(a64.CallNumber) || !word.Continues() {
			break
		}
	}
	return -1
}
