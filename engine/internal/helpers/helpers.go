// Package helpers holds the maps' operations and the other helpers as eBPF, so that every back end for the CPU runs the
// same code. They are written in C, in src, with parameters that are filled in for each map and each machine.
package helpers

import (
	"bytes"
	"debug/elf"
	_ "embed"
	"encoding/binary"
	"fmt"
	"sync"

	"xtop/engine/internal/insn"
)

//go:generate clang-19 --target=bpfel -mcpu=v4 -O2 -ffreestanding -fno-unroll-loops -fno-strict-aliasing -Wall -Wextra -Werror -c src/helpers.bpf.c -o helpers.bpf.o

//go:embed helpers.bpf.o
var object []byte

// A Template is a function whose parameters and calls are still names.
type Template struct {
	Code  insn.Program
	Names map[int]string // by instruction: of the parameter that a Const loads, or of the function that a CallHelper calls
}

// Get returns the template of a function in src, which the caller must not change.
func Get(name string) Template {
	t, ok := templates()[name]
	if !ok {
		panic("BUG: no helper is called " + name)
	}
	return t
}

var templates = sync.OnceValue(func() map[string]Template {
	file := must(elf.NewFile(bytes.NewReader(object)))
	text, symbols := must(file.Section(".text").Data()), must(file.Symbols())
	relocated, starts := map[uint64]string{}, map[uint64]string{}
	for rest := must(file.Section(".rel.text").Data()); len(rest) > 0; rest = rest[16:] {
		relocated[binary.LittleEndian.Uint64(rest)] = symbols[elf.R_SYM64(binary.LittleEndian.Uint64(rest[8:]))-1].Name
	}
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			starts[s.Value] = s.Name
		}
	}
	all := map[string]Template{}
	for _, s := range symbols {
		if elf.ST_TYPE(s.Info) != elf.STT_FUNC {
			continue
		}
		const codeCall = 0x85
		names := map[int]string{}
		for at := s.Value; at < s.Value+s.Size; at += insn.SlotSize {
			name, ok := relocated[at]
			if text[at] == codeCall {
				if !ok {
					name, ok = starts[at+insn.SlotSize*uint64(1+int32(binary.LittleEndian.Uint32(text[at+4:])))]
				}
				text[at+1] = 0 // as a helper's call it has no target outside the function
			}
			if ok {
				names[int(at-s.Value)/insn.SlotSize] = name
			}
		}
		all[s.Name] = Template{must(insn.Decode(text[s.Value:][:s.Size])), names}
	}
	return all
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprint("BUG: the helpers' object is unreadable: ", err))
	}
	return value
}
