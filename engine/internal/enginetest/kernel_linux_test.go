//go:build amd64 || arm64

package enginetest

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/host"
	"xtop/engine/internal/insn"
	"xtop/internal/testenv"
)

// A kernelProgram is code loaded into the kernel and attached to nothing. Its memory, then its result, are a map's value.
type kernelProgram struct {
	program *ebpf.Program
	values  *ebpf.Map
}

func loadInKernel(tb testing.TB, code []byte) kernelProgram {
	values := must(ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: MemorySize + 8, MaxEntries: 1}))
	code = slices.Concat(Slot(lddw, 6, int(insn.RefMapValue), 0, values.FD()), Slot(0, 0, 0, 0, 0),
		Slot(alu64|mov|bySrc, 1, 6, 0, 0), Slot(call, 0, 1, 0, 3),
		Slot(stx|double, 6, 0, MemorySize, 0), Slot(alu64|mov, 0, 0, 0, 0), Slot(exit, 0, 0, 0, 0), code)
	instructions := must(asm.AppendInstructions(nil, bytes.NewReader(code), binary.LittleEndian, "linux"))
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: instructions, License: "Dual MIT/GPL"})
	if err != nil {
		tb.Fatalf("%-20v", err)
	}
	return kernelProgram{program, values}
}

func (k kernelProgram) close() {
	_, _ = k.program.Close(), k.values.Close()
}

var packet = make([]byte, 64)

func (k kernelProgram) run(_ testing.TB, _ insn.Program, memory []byte) uint64 {
	if err := k.values.Put(uint32(0), slices.Concat(memory, make([]byte, 8))); err != nil {
		panic(err)
	}
	must(k.program.Run(&ebpf.RunOptions{Data: packet}))
	value := must(k.values.LookupBytes(uint32(0)))
	return binary.LittleEndian.Uint64(value[copy(memory, value):])
}

// needKernel skips the test without root or without the fourth version of the instruction set.
func needKernel(tb testing.TB) {
	testenv.Root(tb)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R0, 0), asm.SDiv.Imm(asm.R0, 1), asm.Return(),
	}})
	if err != nil {
		tb.Skipf("needs a kernel that loads signed division (Linux 6.6): %v", err)
	}
	_ = program.Close()
}

func TestKernelAgrees(t *testing.T) {
	needKernel(t)
	for seed := range uint64(300) {
		code, memory := Random(seed, true)
		k := loadInKernel(t, code)
		agrees(t, fmt.Sprint("the kernel, seed ", seed), decode(code), memory, k.run)
		k.close()
	}
}

var workloads = []string{"empty", "hash", "divide", "sort", "histogram", "calls"}

func compileWorkload(tb testing.TB, name string) []byte {
	object := testenv.Compile(tb, "clang-19", "engine/workloads.c", "-c", "-O2", "--target=bpfel", "-mcpu=v4", "-DWORKLOAD="+name)
	file := must(elf.Open(object))
	defer func() { _ = file.Close() }()
	return must(file.Section(".text").Data())
}

func TestClangsProgramsAgree(t *testing.T) {
	for seed, name := range workloads {
		_, memory := Random(uint64(seed), false)
		p := decode(compileWorkload(t, name))
		agrees(t, name, p, memory, compiled)
		agrees(t, name+", guarded", p, memory, guarded)
	}
}

// BenchmarkBesideKernel runs each workload on both JITs in turns, and reports the best turn of each.
func BenchmarkBesideKernel(b *testing.B) {
	needKernel(b)
	const runs = 50 // in a turn
	for _, name := range workloads {
		b.Run(name, func(b *testing.B) {
			code := compileWorkload(b, name)
			p, k := decode(code), loadInKernel(b, code)
			defer k.close()
			_, memory := Random(1, false)
			if got, want := k.run(b, p, slices.Clone(memory)), compiled(b, p, memory); got != want {
				b.Fatalf("the kernel gives %#x, and the JIT %#x", got, want)
			}
			loaded, stack := load(b, p, emit.Options{}, nil), host.NewStack()
			ours, kernels := time.Hour, time.Hour
			for b.Loop() {
				start := time.Now()
				for range runs {
					loaded.Call([5]uint64{addressOf(memory)}, stack)
				}
				ours = min(ours, time.Since(start)/runs)
				_, each, err := k.program.Benchmark(packet, runs, nil)
				kernels = min(kernels, must(each, err))
			}
			runtime.KeepAlive(memory)
			b.ReportMetric(float64(ours), "ns/op")
			b.ReportMetric(float64(kernels), "kernel-ns/op")
			b.ReportMetric(float64(ours)/float64(kernels), "x-kernel")
		})
	}
}
