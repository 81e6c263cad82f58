package site

import (
	"bytes"
	"slices"

	"xtop/engine/internal/site/x86"
	"xtop/internal/elffile"
)

const (
	sysUnmap        = 11
	sysSignalReturn = 15
	sysExit         = 60
)

// Syscalls returns the file's system call instructions. It searches all of the file's code, and decodes only the
// functions that hold the instruction's two bytes. Where those lie in code that it cannot decode, they are missed.
// So are the return from a signal, and the calls of a thread that unmaps its stack.
func (f *File) Syscalls() (found []Syscall, missed []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var g *graph
	for _, p := range f.elf.Progs {
		if !isExecutable(p) {
			continue
		}
		for offset := range f.elf.Search(elffile.Span{Offset: p.Off, Size: p.Filesz}, []byte{0x0f, 0x05}) {
			addr := p.Vaddr + offset
			l, err := f.listing(addr)
			if err != nil {
				missed = append(missed, addr)
				continue
			}
			i, _ := l.index(addr)
			if !l.insts[i].IsSyscall() || l.insts[i].end() != addr+2 {
				continue
			}
			s := Syscall{Enter: l.point(SyscallEnter, i), Exit: Point{SyscallExit, l.insts[i].end(), l.golang != nil}, Number: -1}
			if g == nil || g.listing != l {
				g, err = f.graph(l)
			}
			if err == nil {
				s.Among = g.constants(x86.AX, i)
			}
			if len(s.Among) == 1 {
				s.Number = s.Among[0]
			}
			if err != nil || s.Number == sysSignalReturn || g.unmapsStack(i) {
				missed = append(missed, addr)
			} else {
				found = append(found, s)
			}
		}
	}
	return found, missed
}

// LikelySyscall returns the number that the bytes just before a system call instruction load, or -1. Other ways to
// the instruction may bring other numbers.
func (f *File) LikelySyscall(addr uint64) int {
	switch code := string(f.read(addr-7, 7)); {
	case len(code) < 7:
	case code[3:6] == "\x31\xc0\xb0": // xor %eax, %eax; mov $N, %al
		return int(code[6])
	case code[5:] == "\x00\x00" && (code[2] == 0xb8 || code[:3] == "\x48\xc7\xc0"): // mov $N to %eax or %rax
		return int(code[3]) | int(code[4])<<8
	}
	return -1
}

// returnsFromSignal looks for rt_sigreturn by its bytes: glibc's unwind entry for it starts inside the nop before.
func returnsFromSignal(code []byte) bool {
	return bytes.Contains(code, []byte("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05")) || bytes.Contains(code, []byte("\xb8\x0f\x00\x00\x00\x0f\x05"))
}

// unmapsStack reports a system call of musl's __unmapself: munmap and then exit, in a few instructions.
func (g *graph) unmapsStack(at int) bool {
	const reach = 4
	var numbers []int
	for i := max(0, at-reach); i < min(g.size, at+reach+1); i++ {
		if g.insts[i].IsSyscall() {
			numbers = append(numbers, g.constants(x86.AX, i)...)
		}
	}
	return slices.Equal(numbers, []int{sysUnmap, sysExit})
}

// constants returns the values that a register has on the ways to instruction i, or nil if any is not known.
func (g *graph) constants(r x86.Reg, i int) (values []int) {
	const maxVisits = 256
	type place struct {
		r x86.Reg
		i int
	}
	seen := map[place]bool{{r, i}: true}
	for work := []place{{r, i}}; len(work) > 0; work = work[1:] {
		at := work[0]
		if g.nodes[at.i].open || len(seen) > maxVisits {
			return nil
		}
		for _, from := range g.nodes[at.i].from {
			in, next := &g.insts[from], place{at.r, from}
			if to, v, ok := in.Constant(); ok && to == at.r {
				if v < 0 {
					return nil
				}
				if !slices.Contains(values, int(v)) {
					values = append(values, int(v))
				}
				continue
			}
			if to, source, ok := in.Copy(); ok && to == at.r {
				next.r = source
			} else if !in.Keeps(at.r) {
				return nil
			}
			if !seen[next] {
				seen[next], work = true, append(work, next)
			}
		}
	}
	return values
}
