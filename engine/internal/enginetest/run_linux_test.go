//go:build amd64 || arm64

package enginetest

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/host"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/interp"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode(slots ...[]byte) insn.Program { return must(insn.Decode(slices.Concat(slots...))) }

func load(tb testing.TB, p insn.Program, o emit.Options, addresses map[insn.Symbol]uint64) *host.Program {
	loaded := must(host.Load(must(must(host.Compile(p, o)).Link(addresses))))
	tb.Cleanup(loaded.Close)
	return loaded
}

func addressOf(memory []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&memory[0]))) }

// A runner runs a program with the address of memory in r1.
type runner func(tb testing.TB, p insn.Program, memory []byte) uint64

func interpreted(tb testing.TB, p insn.Program, memory []byte) uint64 {
	env := interp.Env{Regions: []interp.Region{{Base: 4096, Data: memory}}}
	return must(interp.Run(tb.Context(), p, env, [5]uint64{4096}))
}

func compiled(tb testing.TB, p insn.Program, memory []byte) uint64 {
	defer runtime.KeepAlive(memory)
	return load(tb, p, emit.Options{}, nil).Call([5]uint64{addressOf(memory)}, host.NewStack())
}

func guarded(tb testing.TB, p insn.Program, memory []byte) uint64 {
	return must(load(tb, p, emit.Options{Guarded: true}, nil).RunGuarded(tb.Context(), memory))
}

// agrees checks a result and the memory left behind against the interpreter's.
func agrees(t *testing.T, name string, p insn.Program, memory []byte, run runner) {
	t.Helper()
	wantMemory, gotMemory := slices.Clone(memory), slices.Clone(memory)
	if want, got := interpreted(t, p, wantMemory), run(t, p, gotMemory); got != want || !bytes.Equal(gotMemory, wantMemory) {
		t.Fatalf("%s: r0 is %#x, want %#x; memory is\n%x, want\n%x\n%.20000v", name, got, want, gotMemory, wantMemory, p)
	}
}

func TestRunRandomPrograms(t *testing.T) {
	for seed := range uint64(2000) {
		code, memory := Random(seed, false)
		p := decode(code)
		agrees(t, fmt.Sprint("compiled, seed ", seed), p, memory, compiled)
		agrees(t, fmt.Sprint("guarded, seed ", seed), p, memory, guarded)
	}
}

// Later steps of a random program can hide a wrong result, so here each operation stands alone.
func TestRunEveryOperationOnEdges(t *testing.T) {
	edges := []int64{0, 1, -1, 7, 32, 64, 4096, -4096, 1<<31 - 1, -1 << 31, 1 << 31, 1<<32 - 1, 1 << 32, -1 << 63}
	stack := host.NewStack()
	check := func(in insn.Instruction) {
		p := append(insn.Program{in}, decode(Slot(alu64|xor, 1, 0, 0, 1), Slot(alu64|mov|bySrc, 0, 1, 0, 0), Slot(exit, 0, 0, 0, 0))...)
		loaded := load(t, p, emit.Options{}, nil)
		for i := range len(edges) * len(edges) {
			args := [5]uint64{uint64(edges[i%len(edges)]), uint64(edges[i/len(edges)])}
			if got, want := loaded.Call(args, stack), must(interp.Run(t.Context(), p, interp.Env{}, args)); got != want {
				t.Fatalf("%v on %#x: got %#x, want %#x", in, args[:2], got, want)
			}
			if !in.HasSrc && i == len(edges) {
				break
			}
		}
	}
	for op := insn.Add; op <= insn.JSet; op++ {
		if op > insn.Mov && !op.IsBranch() {
			continue
		}
		for _, size := range []uint8{4, 8} {
			in := insn.Instruction{Op: op, Dst: insn.R1, Size: size}
			if op.IsBranch() {
				in.Off = 1
			}
			for _, imm := range edges {
				in.Imm = int64(int32(imm))
				check(in)
			}
			in.Src, in.HasSrc, in.Imm = insn.R2, true, 0
			check(in)
		}
	}
}

var helperSymbol = insn.Symbol{Op: insn.CallHelper, Imm: 9}

// filler is instructions that take over a megabyte on both architectures, which is beyond arm64's near forms.
var filler = bytes.Repeat(Slot(alu64|mod|bySrc, 6, 7, 1, 0), 140_000)

func TestRunSymbols(t *testing.T) {
	addresses := map[insn.Symbol]uint64{helperSymbol: Helper(), {Op: insn.Const, Ref: insn.RefMap, Imm: 3}: 1 << 60}
	env := interp.Env{Addresses: addresses, Helpers: map[insn.Symbol]func([5]uint64) uint64{
		helperSymbol: func(a [5]uint64) uint64 { return a[0]<<40 | a[1]<<32 | a[2]<<24 | a[3]<<16 | a[4]<<8 },
	}}
	// The number of registers that a function saves decides how it aligns the stack.
	for saved, padding := range [][]byte{nil, nil, nil, slices.Concat(filler, Slot(exit, 0, 0, 0, 0))} {
		code := slices.Concat(Slot(lddw, 6, int(insn.RefMap), 0, 3), Slot(0, 0, 0, 0, 0))
		for r := range saved {
			code = append(code, Slot(alu64|mov, 7+r, 0, 0, 0)...)
		}
		p := decode(code, Slot(call, 0, 0, 0, 9), Slot(alu64|or|bySrc, 0, 6, 0, 0), Slot(exit, 0, 0, 0, 0), padding)
		args := [5]uint64{1, 2, 3, 4, 5}
		const want = 0x1000_0102_0304_0500
		if got := load(t, p, emit.Options{}, addresses).Call(args, host.NewStack()); got != want {
			t.Errorf("with %d more registers saved, got %#x", saved, got)
		}
		if got := must(interp.Run(t.Context(), p, env, args)); got != want {
			t.Errorf("the interpreter got %#x", got)
		}
	}
	if _, err := must(host.Compile(decode(Slot(call, 0, 0, 0, 9), Slot(exit, 0, 0, 0, 0)), emit.Options{})).Link(nil); err == nil {
		t.Error("a program was linked without its helper")
	}
}

func TestRunLongJumps(t *testing.T) {
	// Offsets of branches have 16 bits, so only instructions that expand a lot put a target out of near reach.
	body := bytes.Repeat(slices.Concat(Slot(atomic|double, 1, 3, 0x1008, add|1), Slot(atomic|double, 1, 3, 0x1008, 0xf1)), 16_380)
	slots := len(body) / 8
	p := decode(Slot(alu64|mov, 0, 0, 0, 0), Slot(alu64|mov, 6, 0, 0, 2), Slot(alu64|mov, 3, 0, 0, 77), Slot(alu64|sub, 1, 0, 0, 0x1008),
		Slot(jmp32, 0, 0, 0, len(filler)/8), filler,
		Slot(jmp|jne, 6, 0, slots, 1), body, Slot(alu64|sub, 6, 0, 0, 1), Slot(jmp|jne, 6, 0, -slots-3, 0), Slot(exit, 0, 0, 0, 0))
	agrees(t, "compiled", p, make([]byte, 16), compiled)
	agrees(t, "guarded", p, make([]byte, 16), guarded)
}

// The second function gives its own address, and the first subtracts the one that it took.
func TestRunFunctionAddresses(t *testing.T) {
	for _, padding := range [][]byte{nil, filler} {
		n, end := len(padding)/8, Slot(exit, 0, 0, 0, 0)
		p := decode(Slot(lddw, 8, int(insn.RefFunc), 0, n+5), Slot(0, 0, 0, 0, 0), Slot(call, 0, 1, 0, n+3),
			Slot(alu64|sub|bySrc, 0, 8, 0, 0), end, padding, end,
			Slot(jmp32, 0, 0, 0, n), padding, Slot(lddw, 0, int(insn.RefFunc), 0, -n-2), Slot(0, 0, 0, 0, 0), end)
		agrees(t, fmt.Sprint(n, " instructions apart"), p, make([]byte, 8), compiled)
	}
}

func TestRunKeepsCallersRegisters(t *testing.T) {
	var writes []byte
	for r := range fp {
		writes = slices.Concat(writes, Slot(alu64|mov, r, 0, 0, -r), Slot(stx|double, fp, r, -512, 0))
	}
	end := Slot(exit, 0, 0, 0, 0)
	p := decode(writes, Slot(call, 0, 1, 0, 1), end, writes, end)
	for name, loaded := range map[string]*host.Program{
		"plain":   load(t, p, emit.Options{}, nil),
		"guarded": load(t, p, emit.Options{Guarded: true}, nil),
		"paused":  load(t, decode(writes, Slot(jmp, 0, 0, -1, 0)), emit.Options{Guarded: true}, nil),
		"trapped": load(t, decode(writes, Slot(call, 0, 1, 0, -21), end), emit.Options{Guarded: true}, nil),
	} {
		if Clobbers(loaded.Entry(), host.NewStack().Top) {
			t.Errorf("%s code changed a register of its caller", name)
		}
	}
}

func TestRunStaysInItsStack(t *testing.T) {
	var frame []byte
	for r := 6; r < fp; r++ {
		frame = slices.Concat(frame, Slot(alu64|mov, r, 0, 0, -1), Slot(stx|double, fp, r, -512, 0), Slot(stx|double, fp, r, -8, 0))
	}
	end := Slot(exit, 0, 0, 0, 0)
	p := decode(bytes.Repeat(slices.Concat(frame, Slot(call, 0, 1, 0, 1), end), insn.MaxDepth-1), frame, end)
	const margin = 64
	stack := host.NewStack()
	const size = emit.StackSize + (insn.MaxDepth+1)*emit.CallSize // the caller's stack starts at StackSize
	area := unsafe.Slice((*byte)(unsafe.Add(stack.Top, -size-margin)), size+2*margin)
	paint := bytes.Repeat([]byte{0x55}, len(area))
	copy(area, paint)
	load(t, p, emit.Options{}, nil).Call([5]uint64{}, stack)
	if bytes.Equal(area, paint) || !bytes.HasPrefix(area, paint[:margin]) || !bytes.HasSuffix(area, paint[:margin]) {
		t.Errorf("the deepest program did not use the stack that it was given, and only that: its ends are %x and %x", area[:margin], area[margin+size:])
	}
}

func TestRunAtomicsFromThreads(t *testing.T) {
	const threads, rounds = 4, 50_000
	// Each round adds to a counter, and flips a bit beside it with an instruction that x86 has to retry.
	p := decode(Slot(alu64|mov, 6, 0, 0, rounds), Slot(alu64|mov, 2, 0, 0, 2), Slot(atomic|double, 1, 2, 0, add),
		Slot(alu64|mov, 2, 0, 0, 1), Slot(atomic|double, 1, 2, 0, xor|1), Slot(alu64|sub, 6, 0, 0, 1), Slot(jmp|jne, 6, 0, -6, 0),
		Slot(ldx|double, 0, 1, 0, 0), Slot(exit, 0, 0, 0, 0))
	memory := make([]byte, 16)
	var group sync.WaitGroup
	for _, run := range [threads]runner{compiled, compiled, guarded, interpreted} {
		group.Go(func() { run(t, p, memory) })
	}
	group.Wait()
	if got := compiled(t, p, memory); got != 2*(threads+1)*rounds {
		t.Errorf("the counter is %d, want %d", got, 2*(threads+1)*rounds)
	}
}

func TestCodeIsNotWritable(t *testing.T) {
	loaded := load(t, decode(Slot(exit, 0, 0, 0, 0)), emit.Options{}, nil)
	maps := must(os.ReadFile("/proc/self/maps"))
	if !regexp.MustCompile(fmt.Sprintf(`(?m)^%x-\w+ r-xp`, uintptr(loaded.Entry()))).Match(maps) {
		t.Errorf("no read-only mapping starts at %p:\n%s", loaded.Entry(), maps)
	}
}
