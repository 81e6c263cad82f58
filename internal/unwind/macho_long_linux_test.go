//go:build long

package unwind

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/machofile"
	"xtop/internal/testenv/machotest"
	"xtop/recorder"
)

type oneImage struct{ region Region }

func (c *oneImage) Region(pc uint64) *Region {
	if pc < c.region.Start || pc >= c.region.End {
		return nil
	}
	return &c.region
}

func TestLongMachOStackAtEveryInstruction(t *testing.T) {
	const base = 0x10000000
	processor, flags := "x86_64", []string{"-O2", "-fomit-frame-pointer"}
	if runtime.GOARCH == "arm64" {
		processor, flags = "arm64", []string{"-O2", "-mbranch-protection=pac-ret+b-key"}
	}
	im := machotest.Open(t, machotest.Frames(t, processor, flags...))
	table := NewTable(elffile.FromMachO(machofile.Slices(bytes.NewReader(im.Bytes))[0]))
	code := &oneImage{Region{Start: base, End: base + im.Segment("__TEXT").Memsz, Bias: base, Table: table}}
	var w Walker
	var steps int
	for at := range im.Steps(t, base) {
		frames, cut := w.Walk(&Snapshot{Regs: Regs(at.Regs), Live: at, Stopped: true}, code, nil)
		slices.Reverse(frames)
		if cut != recorder.Complete || !slices.EqualFunc(frames[:len(frames)-1], at.Callers, func(f Frame, r machotest.Regs) bool { return f.PC == r.PC-1 }) {
			t.Fatalf("at %#x: got %#v, %v; want %x", at.PC-base, frames, cut, at.Callers)
		}
		steps++
	}
	if steps < 400 {
		t.Errorf("only %d instructions ran", steps)
	}
}
