package compact

import (
	"debug/macho"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"xtop/internal/testenv/machotest"
	"xtop/internal/unwind/internal/cfi"
)

func readerOf(data []byte, base uint64) cfi.Reader {
	return func(b []byte, addr uint64) int { return copy(b, data[min(addr-base, uint64(len(data))):]) }
}

// tableOf returns the table of an image whose header is at base.
func tableOf(im *machotest.Image, base uint64) *Table {
	cpu, read := X86(), readerOf(im.Bytes, base)
	if im.Cpu == macho.CpuArm64 {
		cpu = ARM64()
	}
	info, dwarf := im.Section("__unwind_info"), cfi.EHFrame(read, 0, 0)
	if s := im.Section("__eh_frame"); s != nil {
		dwarf = cfi.EHFrame(read, base+uint64(s.Offset), s.Size)
	}
	return New(cpu, read, base, base+uint64(info.Offset), info.Size, dwarf)
}

var listedEntry = regexp.MustCompile(`function offset=0x([0-9a-f]+), encoding(?:\[\d+\])?=0x([0-9a-f]+)`)

// compareWithLLVM looks up the first and last address of each entry that llvm-objdump lists, and returns the listing.
func compareWithLLVM(t *testing.T, path string) string {
	t.Helper()
	table, listing := tableOf(machotest.Open(t, path), 0), machotest.Run(t, "llvm-objdump-19", "--unwind-info", path)
	var before entry
	for i, match := range listedEntry.FindAllStringSubmatch(listing, -1) {
		start, _ := strconv.ParseUint(match[1], 16, 64)
		encoding, _ := strconv.ParseUint(match[2], 16, 32)
		if got, ok := table.find(start - 1); got != before || ok != (i > 0) {
			t.Fatalf("at %#x: got %x, %v; want %x", start-1, got, ok, before)
		}
		before = entry{start, uint32(encoding)}
		if got, _ := table.find(start); got != before {
			t.Fatalf("at %#x: got %x, want %x", start, got, before)
		}
	}
	if e, ok := table.find(1 << 30); ok || before == (entry{}) {
		t.Errorf("beyond the code there is %x; the last entry is %x", e, before)
	}
	return listing
}

func TestPagesMatchLLVM(t *testing.T) {
	t.Parallel()
	// Many encodings that differ make regular pages, and a few that alternate make compressed ones.
	var source strings.Builder
	for i := range 4000 {
		size := 16 * (1 + i)
		if i >= 1500 {
			size = 16 * (1 + i%200)
		}
		fmt.Fprintf(&source, "_f%d:\n.cfi_startproc\n.cfi_def_cfa_offset %d\nret\n.cfi_endproc\n", i, size)
	}
	path := filepath.Join(t.TempDir(), "many.s")
	if err := os.WriteFile(path, []byte(source.String()+".subsections_via_symbols\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	listing := compareWithLLVM(t, machotest.Link(t, "arm64", machotest.Compile(t, "arm64", path), "-dylib"))
	for kind, sign := range map[string]string{"regular page": ", encoding=", "common encoding": ", encoding[0]=", "page's own encoding": ", encoding[127]="} {
		if !strings.Contains(listing, sign) {
			t.Errorf("the file has no %s", kind)
		}
	}
}

// apply returns the caller's registers.
func apply(row cfi.Row, at machotest.Step, regs machotest.Regs, sp uint8) machotest.Regs {
	cfa := regs.R[row.CFA.Reg] + uint64(row.CFA.Offset)
	for _, rule := range row.Regs {
		var saved [8]byte
		_, _ = at.ReadMemory(saved[:], cfa+uint64(rule.Offset))
		regs.R[rule.Column] = le.Uint64(saved[:])
	}
	regs.R[sp], regs.PC = cfa, regs.R[row.ReturnReg]&(1<<48-1)
	return regs
}

func TestEveryInstruction(t *testing.T) {
	everyInstruction(t, "x86_64", "-O2 -fomit-frame-pointer", 1, 2, 3, 4)
	everyInstruction(t, "arm64", "-O2", 2, 3, 4)
}

// everyInstruction runs real code, and checks the row of each instruction and of each call against the registers that
// the function was called with. It must meet encodings of those modes.
func everyInstruction(t *testing.T, processor, flags string, modes ...uint32) {
	t.Run(processor+flags, func(t *testing.T) {
		t.Parallel()
		met := stepThrough(t, machotest.Open(t, machotest.Frames(t, processor, strings.Fields(flags)...)))
		for _, mode := range modes {
			if met[mode] == 0 {
				t.Errorf("no instruction has an encoding of mode %d: %v", mode, met)
			}
		}
	})
}

func stepThrough(t *testing.T, im *machotest.Image) (modes map[uint32]int) {
	const base = 0x10000000
	table, modes := tableOf(im, base), map[uint32]int{}
	kept := []uint8{table.cpu.sp, table.cpu.fp}
	if im.Cpu == macho.CpuAmd64 {
		kept = append(kept, savedX86[:]...) // the table of a signal's trampoline starts from rbx
	}
	for at := range im.Steps(t, base) {
		check := func(pc uint64, returned bool) {
			row, ok := table.Row(pc, returned)
			got, want := apply(row, at, at.Regs, table.cpu.sp), at.Callers[len(at.Callers)-1]
			if !ok || got.PC != want.PC || slices.ContainsFunc(kept, func(r uint8) bool { return got.R[r] != want.R[r] }) {
				t.Errorf("at %#x (returned: %v) the row is %+v, %v:\n got %x\nwant %x", pc-base, returned, row, ok, got, want)
			}
		}
		if check(at.PC, false); at.Calls {
			check(at.PC, true)
		}
		found, _ := table.find(at.PC)
		modes[found.encoding>>24&0xf]++
	}
	return modes
}

func TestPermutationsAreAllDifferent(t *testing.T) {
	orders := map[string]bool{}
	for number := range int64(720) {
		order := permutation(number, 6)
		if orders[string(order)] = true; len(slices.Compact(slices.Sorted(slices.Values(order)))) != 6 {
			t.Fatalf("%d gives %v", number, order)
		}
	}
	if len(orders) != 720 {
		t.Errorf("got %d orders", len(orders))
	}
}

func FuzzRow(f *testing.F) {
	// A header, one common encoding, an index, a compressed page and a regular one, and then code.
	for _, encoding := range []uint32{0x01010001, 0x02060c05, 0x03042400, 0x02001003, 0x0400001f} {
		f.Add(machotest.Encode(
			[]uint32{1, 28, 1, 0, 0, 32, 3, encoding, 100, 68, 0, 104, 84, 0, 120, 0, 0},
			[]uint32{3, 12 | 1<<16, 0, 0, 2, 8 | 1<<16, 104, encoding},
			[]byte{0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3, 0x74, 0xf8, 0xfd, 0x7b, 0xbf, 0xa9, 0xc0, 0x03, 0x5f, 0xd6},
		), uint16(100))
	}
	f.Fuzz(func(t *testing.T, data []byte, pc uint16) {
		for _, cpu := range []*CPU{X86(), ARM64()} {
			read, size := readerOf(data, 0), uint64(len(data))
			table := New(cpu, read, 0, 0, size, cfi.EHFrame(read, 0, 0))
			for at := range uint64(12) {
				if row, ok := table.Row(uint64(pc)+at, at%3 == 2); ok && row.CFA.Offset < cpu.pushed {
					t.Errorf("the caller's frame is below its callee's: %+v", row)
				}
			}
		}
	})
}
