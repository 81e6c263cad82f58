//go:build long

package compact

import (
	"maps"
	"slices"
	"testing"

	"xtop/internal/testenv/machotest"
)

func TestLongEveryInstruction(t *testing.T) {
	everyInstruction(t, "x86_64", "-O2", 1, 4)
	everyInstruction(t, "x86_64", "-O0", 1)
	everyInstruction(t, "arm64", "-O2 -fasynchronous-unwind-tables", 3)
	everyInstruction(t, "arm64", "-Oz -mbranch-protection=pac-ret+b-key", 3)
}

// The code cannot run here, but at a function's first instruction the frame is known to be empty.
func TestLongApplesLinker(t *testing.T) {
	for _, python := range machotest.Pythons(t) {
		compareWithLLVM(t, python)
		im := machotest.Open(t, python)
		text := im.Section("__text")
		table := tableOf(im, im.Segment("__TEXT").Addr)
		empty := table.cpu.frame(table.cpu.sp, table.cpu.pushed)
		var functions int
		var wrong []string
		for _, name := range slices.Sorted(maps.Keys(im.Symbols)) {
			if addr := im.Symbols[name]; addr-text.Addr < text.Size {
				functions++
				if row, ok := table.Row(addr, false); !ok || row.CFA.Reg != empty.CFA.Reg || row.CFA.Offset != empty.CFA.Offset || len(row.Regs) != len(empty.Regs) {
					wrong = append(wrong, name)
				}
			}
		}
		if functions < 3000 || len(wrong) > 0 {
			t.Errorf("%s: of %d functions these are wrong: %v", python, functions, wrong)
		}
	}
}
