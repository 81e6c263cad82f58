package host

import (
	"bytes"
	"debug/elf"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"
)

// Clock returns the address of clock_gettime in this process's vDSO, or 0 if generated code must not call it.
func Clock() uint64 {
	if offset := ClockOffset(); offset != 0 {
		return vdsoBase() + offset
	}
	return 0
}

// ClockOffset returns how far that is from the start of the vDSO, which is the same in every 64-bit process, or 0.
func ClockOffset() uint64 { return clockOffset() }

func vdsoBase() uint64 {
	const sysinfoEHDR = 33
	vector, _ := unix.Auxv() // without it there is no vDSO to find
	for _, pair := range vector {
		if pair[0] == sysinfoEHDR {
			return uint64(pair[1])
		}
	}
	return 0
}

var clockOffset = sync.OnceValue(func() uint64 {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return 0
	}
	defer memory.Close()
	const largest = 1 << 20
	image := io.NewSectionReader(memory, int64(vdsoBase()), largest)
	file, err := elf.NewFile(image)
	if err != nil {
		return 0
	}
	symbols, _ := file.DynamicSymbols() // none after an error
	symbol := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "__vdso_clock_gettime" })
	segment := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Off == 0 })
	if symbol < 0 || segment < 0 {
		return 0
	}
	offset := symbols[symbol].Value - file.Progs[segment].Vaddr
	if code, err := io.ReadAll(file.Progs[segment].Open()); err != nil || !keepsToGeneralRegisters(code, int(offset)) {
		return 0
	}
	return offset
})

// keepsToGeneralRegisters follows all paths from entry. Linux builds its vDSO without vector instructions, but nothing
// promises that, and hooks save no vector register. What cannot be decoded or followed counts against it.
func keepsToGeneralRegisters(code []byte, entry int) bool {
	endbr := []byte{0xf3, 0x0f, 0x1e, 0xfa}
	seen := map[int]bool{}
	for todo := []int{entry}; len(todo) > 0; {
		at := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if seen[at] {
			continue
		} else if seen[at] = true; at < 0 || at >= len(code) {
			return false
		} else if bytes.HasPrefix(code[at:], endbr) {
			todo = append(todo, at+len(endbr))
			continue
		}
		in, err := x86asm.Decode(code[at:], 64)
		if err != nil || usesOtherRegisters(in) {
			return false
		}
		if distance, ok := in.Args[0].(x86asm.Rel); ok {
			todo = append(todo, at+in.Len+int(distance))
		} else if in.Op == x86asm.JMP || in.Op == x86asm.CALL {
			return false
		}
		if in.Op != x86asm.JMP && in.Op != x86asm.RET && in.Op != x86asm.UD2 {
			todo = append(todo, at+in.Len)
		}
	}
	return true
}

func usesOtherRegisters(in x86asm.Inst) bool {
	const firstX87, lastX87 = 0xd8, 0xdf
	if first := in.Opcode >> 24; in.Op == 0 || first >= firstX87 && first <= lastX87 || in.Op.String()[0] == 'V' {
		return true
	}
	return slices.ContainsFunc(in.Args[:], func(arg x86asm.Arg) bool {
		r, ok := arg.(x86asm.Reg)
		return ok && r > x86asm.RIP
	})
}
