package unwind

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"xtop/internal/a64"
)

// glibc's tables say what the right answer is at each of its instructions.
func TestInferredRulesAgreeWithTables(t *testing.T) {
	paths := []string{"/usr/aarch64-linux-gnu/lib/libc.so.6", "/lib/aarch64-linux-gnu/libc.so.6"}
	at := slices.IndexFunc(paths, func(path string) bool { _, err := os.Stat(path); return err == nil })
	if at < 0 {
		t.Skip("needs glibc for arm64")
	}
	text := textOf(t, paths[at], 0)
	table, random := text.Table, rand.New(rand.NewPCG(1, 2))
	table.open()
	returnAt := func(r rule) wordOffset {
		if i := slices.IndexFunc(r.saved[:r.count], func(s savedReg) bool { return s.reg == regPC }); i >= 0 {
			return r.saved[i].words
		}
		return 0
	}
	var right, wrong, unknown int
	for range 4000 {
		addr := text.Start + random.Uint64N(text.End-text.Start)&^(a64.Size-1)
		code := readAround(table.read, addr)
		returned := code.followsCall()
		want, ok := table.described(addr, returned)
		if !ok || want.kind != ruleOffsets || want.cfaReg != regSP || code.at(0) == a64.Nop && !returned {
			continue
		}
		switch got := inferRule(table.read, addr, returned); {
		case got.kind != ruleOffsets:
			unknown++
		case got.cfaReg == regFP && returnAt(got) == returnAt(want):
			right++
		// Between the prologue and the first call, the link register is as good as its copy.
		case got.cfaOffset == want.cfaOffset && (returnAt(got) == returnAt(want) || !returned && returnAt(got) == 0):
			right++
		default:
			wrong++
			t.Logf("at %#x: a frame of %d bytes with the return address at %d, want %d and %d", addr, got.cfaOffset, returnAt(got), want.cfaOffset, returnAt(want))
		}
	}
	if right < 2000 || wrong > right/100 || unknown > right/50 {
		t.Errorf("%d right, %d wrong, %d unknown", right, wrong, unknown)
	}
	t.Logf("%d right, %d wrong, %d unknown", right, wrong, unknown)
}
