package site

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/arch/arm64/arm64asm"

	"xtop/internal/a64"
	"xtop/internal/elffile"
	"xtop/internal/symbols"
	"xtop/internal/testenv"
)

const arm64Compiler = "aarch64-linux-gnu-gcc"

func TestARM64BranchesAreDecodedAsByAnother(t *testing.T) {
	const pc = 1 << 40
	random := rand.New(rand.NewPCG(1, 2))
	flows := map[arm64asm.Op]a64.Flow{
		arm64asm.B: a64.Jump, arm64asm.BL: a64.Call, arm64asm.BR: a64.JumpIndirect, arm64asm.BLR: a64.CallIndirect, arm64asm.RET: a64.Return,
		arm64asm.CBZ: a64.Branch, arm64asm.CBNZ: a64.Branch, arm64asm.TBZ: a64.Branch, arm64asm.TBNZ: a64.Branch, arm64asm.BRK: a64.Trap, arm64asm.HLT: a64.Trap,
	}
	for range 30_000 {
		word := a64.Inst(random.Uint32())
		peer, err := arm64asm.Decode(binary.LittleEndian.AppendUint32(nil, uint32(word)))
		if err != nil {
			continue
		}
		want := flows[peer.Op]
		if _, conditional := peer.Args[0].(arm64asm.Cond); conditional && peer.Op == arm64asm.B {
			want = a64.Branch
		}
		var wantAddr uint64
		for _, arg := range peer.Args {
			if distance, ok := arg.(arm64asm.PCRel); ok {
				wantAddr = pc + uint64(distance)
			}
		}
		var addr uint64
		if to, ok := word.Target(pc); ok {
			addr = to
		} else if _, to, ok := word.Address(pc); ok {
			addr = to
		} else {
			addr, _ = word.Literal(pc)
		}
		if word.Flow() != want || addr != wantAddr {
			t.Fatalf("%08x is %v, and has flow %d and address %#x", word, peer, word.Flow(), addr)
		}
	}
}

func TestFunctionsOfGlibcForARM64CanBePatched(t *testing.T) {
	path := check(exec.Command(testenv.Tool(t, arm64Compiler), "-print-file-name=libc.so.6").Output())
	e := check(elffile.New(bytes.NewReader(check(os.ReadFile(strings.TrimSpace(string(path)))))))
	file := check(New(e, symbols.Options{}))
	var points []Point
	for i, s := range e.Dynsym().All() {
		if s.Type == elf.STT_FUNC && s.Size > 0 && i%4 == 0 {
			points = append(points, pointsOf(file, Func{Addr: s.Addr})...)
		}
	}
	calls, missed := file.Syscalls()
	points = append(points, syscallPoints(calls)...)
	known := 0
	for _, call := range calls {
		if call.Number >= 0 {
			known++
		}
	}
	refused := file.Plan(points).Refused
	if len(points) < 2000 || len(refused) > len(points)/200 || len(missed) > 2 || known < len(calls)*9/10 {
		t.Errorf("of %d points %d are refused, such as %v; of %d system calls %d have a number, and %d more are missed",
			len(points), len(refused), refused[:min(5, len(refused))], len(calls), known, len(missed))
	}
	writesOnlyCode(t, file, points)
}

// FuzzARM64 puts any instructions in the place of a few in a real file.
func FuzzARM64(f *testing.F) {
	image := check(os.ReadFile(testenv.Compile(f, arm64Compiler, "sites/shapes_arm64.S", "-shared", "-nostdlib")))
	text := check(elffile.New(bytes.NewReader(image))).Section(".text")
	for at := range uint16(8) {
		f.Add(at*48, a64.Append(nil, a64.Syscall, 0x18ffffe0, 0xd61f0000, 0x17ffffff))
	}
	f.Fuzz(func(t *testing.T, at uint16, change []byte) {
		damaged := bytes.Clone(image)
		copy(damaged[text.Offset:][uint64(at)%text.Size:text.Size], change)
		e := check(elffile.New(bytes.NewReader(damaged)))
		file := check(New(e, symbols.Options{}))
		calls, _ := file.Syscalls()
		points := syscallPoints(calls)
		for _, s := range e.Dynsym().All() {
			if fn, err := file.FuncAt(s.Addr); err == nil {
				_ = file.TakesResult(fn)
				points = append(points, pointsOf(file, fn)...)
			}
		}
		writesOnlyCode(t, file, points)
	})
}
