package engine

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
	"xtop/engine/internal/ptx"
	"xtop/engine/internal/verify"
)

// GPUOptions say which GPU an object is for, and how large its maps are there.
type GPUOptions struct {
	SM      int // 90 for sm_90; 80 if it is 0
	Threads int // that have values in a per-thread array; 1,024 if it is 0
	Warps   int // that have values in a per-warp array; 65,536 if it is 0
	PID     int // what bpf_get_current_pid_tgid returns
	// HostArrays gives, by name, the device address of each array whose values are to be in host memory, where
	// programs on the CPU use them too. They lie 8 bytes aligned, one after another, and are not initialised.
	HostArrays map[string]uint64
}

// GPUMemory is a block of device memory as the host reads and writes it.
type GPUMemory interface {
	io.ReaderAt
	io.WriterAt
}

// A GPUInstance is an object's GPU programs, compiled, and their maps, laid out in one block of device memory.
// The GPU programs are those whose name starts with cuda__ or whose section starts with gpu/.
// One goroutine uses it at a time.
type GPUInstance struct {
	programs []*GPUProgram
	maps     []*GPUMap
	layout   gpumaps.Layout
	prints   gpumaps.Reader
	moved    map[*gpumaps.Map]uint64
	memory   GPUMemory
	address  uint64
}

// A GPUProgram is a program for the GPU, or why it cannot run there.
type GPUProgram struct {
	instance *GPUInstance
	source   *object.Program
	facts    *verify.Facts
	code     *ptx.Code
	refusal  error
}

// ForGPU verifies and compiles the object's GPU programs. One that is refused does not fail the others.
func (o *Object) ForGPU(options GPUOptions) (*GPUInstance, error) {
	const most = 1 << 30
	if min(options.Threads, options.Warps) < 0 || max(options.Threads, options.Warps) > most {
		return nil, fmt.Errorf("an array has values for at most %d threads or warps", most)
	}
	g := &GPUInstance{moved: map[*gpumaps.Map]uint64{}}
	g.layout.Threads, g.layout.Warps = int64(cmp.Or(options.Threads, 1<<10)), int64(cmp.Or(options.Warps, 1<<16))
	for _, source := range o.loaded.Programs {
		if abi.ForGPU(source.Name, source.Section) {
			p := &GPUProgram{instance: g, source: source}
			p.facts, p.refusal = verify.Program(source, abi.GPU())
			g.programs = append(g.programs, p)
		}
	}
	if err := g.layOut(o.loaded.Maps, options.HostArrays); err != nil {
		return nil, err
	}
	for _, p := range g.programs {
		if p.refusal == nil {
			p.code, p.refusal = ptx.Compile(p.source, ptx.Options{
				SM: cmp.Or(options.SM, 80), Facts: p.facts, Layout: &g.layout, ContextWords: contextWords(p.source.Section),
				PID: uint32(options.PID), HostMaps: len(g.moved) > 0,
			})
		}
	}
	return g, nil
}

func contextWords(section string) int {
	switch {
	case section == abi.SectionMemcapture:
		return abi.GPULineSize / 8
	case strings.HasPrefix(section, "gpu/"):
		return abi.GPUSiteSize / 8
	}
	return 0
}

// layOut gives room to the maps that the programs can reach.
func (g *GPUInstance) layOut(all []*object.Map, hostArrays map[string]uint64) error {
	used, records := map[*object.Map]bool{}, map[*object.Map]int{}
	for _, p := range g.programs {
		for at, in := range p.source.Code {
			switch {
			case p.refusal != nil || !p.facts.Reached[at]:
			case in.Ref == insn.RefMapIndex, in.Ref == insn.RefMapIndexValue:
				used[all[uint32(in.Imm)]] = true
			case in.Op == insn.CallHelper:
				g.provideFor(asm.BuiltinFunc(in.Imm))
				for _, m := range p.facts.MapsAt[at] {
					records[m] = max(records[m], p.facts.BytesAt[at])
				}
			}
		}
	}
	for _, source := range all {
		if !used[source] || !gpumaps.Supports(source.Type) {
			continue
		}
		if err := g.layout.Add(source, records[source]); err != nil {
			return err
		}
		m := g.layout.Maps[source]
		if address, ok := hostArrays[source.Name]; ok && m.Kind == gpumaps.Array {
			g.moved[m] = address
		}
		g.maps = append(g.maps, &GPUMap{instance: g, placed: gpumaps.Reader{Map: m}})
	}
	return nil
}

func (g *GPUInstance) provideFor(helper asm.BuiltinFunc) {
	switch helper {
	case asm.FnTracePrintk, abi.FnPuts:
		g.layout.AddPrints()
	case asm.FnKtimeGetNs:
		g.layout.AddClock()
	}
}

// NeedsClock reports whether a program calls bpf_ktime_get_ns, which gives the GPU's own time until SetClock.
func (g *GPUInstance) NeedsClock() bool { return g.layout.Clock != nil }

// SetClock says what to add to the GPU's %globaltimer to get CLOCK_MONOTONIC. The two drift, so call it often.
func (g *GPUInstance) SetClock(offset int64) error {
	if !g.NeedsClock() {
		return nil
	}
	_, err := g.memory.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(offset)), g.layout.Clock.Offset+gpumaps.ClockOffset)
	return err
}

// Size returns the bytes of device memory that the maps need, which is never 0.
func (g *GPUInstance) Size() int64 { return max(g.layout.Size, 8) }

// Bind gives the maps Size bytes of zeros at an address on the device, and writes their first values.
// It comes before any other use of the maps, and before any program's code is asked for.
func (g *GPUInstance) Bind(memory GPUMemory, address uint64) error {
	g.memory, g.address, g.prints = memory, address, gpumaps.Reader{Map: g.layout.Prints}
	for _, m := range g.maps {
		m.placed = gpumaps.Reader{Map: m.placed.Map}
		if data := m.placed.Data; slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			if err := m.Update(make([]byte, 4), data); err != nil {
				return err
			}
		}
	}
	return nil
}

// Programs returns the programs in the order of their names, the refused ones too.
func (g *GPUInstance) Programs() []*GPUProgram { return slices.Clone(g.programs) }

// Program returns the program with a name, or why it is refused.
func (g *GPUInstance) Program(name string) (*GPUProgram, error) {
	for _, p := range g.programs {
		if p.Name() == name && p.refusal != nil {
			return nil, fmt.Errorf("%s is refused: %w", name, p.refusal)
		} else if p.Name() == name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("the object has no GPU program called %s", name)
}

// Name returns the name of the program's function.
func (p *GPUProgram) Name() string { return p.source.Name }

// Section returns the name of its section, which says where it attaches.
func (p *GPUProgram) Section() string { return p.source.Section }

// Refusal returns why the program may not run. Unless it is nil, the methods below must not be called.
func (p *GPUProgram) Refusal() error { return p.refusal }

// LocalBytes returns the local memory that each thread needs for its stack: none, unless it indexes that with a variable.
func (p *GPUProgram) LocalBytes() int { return p.code.LocalBytes }

// Body returns the program as one block of PTX 7.0, which can stand anywhere in a kernel and falls through at its end.
// It makes no calls, and any subset of a warp may run it. The arguments are the registers or constants that hold the
// words of its context. Before Bind, it finds its maps in the variable xtop_maps.
func (p *GPUProgram) Body(context ...string) string { return p.BodyIn(0, context...) }

// BodyIn is Body for the kernel that the helper xtop_kernel is to give a number.
func (p *GPUProgram) BodyIn(kernel uint32, context ...string) string {
	maps := "xtop_maps"
	if p.instance.memory != nil {
		maps = fmt.Sprintf("%#x", p.instance.address)
	}
	return p.code.Block(ptx.Operands{Maps: maps, Moved: p.instance.moved, Inputs: context, Kernel: kernel})
}

// PTX returns a module with a kernel for each program that is not refused, under its name, which runs the program once
// in every thread. A kernel's parameters are the words of the program's context.
func (g *GPUInstance) PTX() (string, error) {
	var kernels strings.Builder
	var header string
	for _, p := range g.programs {
		if p.refusal != nil {
			continue
		}
		header = p.code.Header()
		var parameters, registers []string
		var loads string
		for i := range contextWords(p.Section()) {
			parameters, registers = append(parameters, fmt.Sprint(".param .u64 context", i)), append(registers, fmt.Sprintf("%%context%d", i))
			loads += fmt.Sprintf(".reg .b64 %s;\nld.param.u64 %[1]s, [context%d];\n", registers[i], i)
		}
		if strings.ContainsFunc(p.Name(), func(r rune) bool { return !strings.ContainsRune(nameCharacters, r) }) {
			return "", fmt.Errorf("the program %q has a name that PTX does not allow", p.Name())
		}
		fmt.Fprintf(&kernels, "\n.visible .entry %s(%s)\n{\n%s%sret;\n}\n", p.Name(), strings.Join(parameters, ", "), loads, p.Body(registers...))
	}
	if header == "" {
		return "", errors.New("the object has no program that can run on the GPU")
	}
	if g.memory == nil {
		header += fmt.Sprintf("\n.visible .global .align %d .b8 xtop_maps[%d];\n", gpumaps.HeaderSize, g.Size())
	}
	return header + kernels.String(), nil
}

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$"

// gpuVerifier returns what stands for the verifier for GPU programs, some of which only the back end refuses.
func (o *Object) gpuVerifier() func(*object.Program) (*verify.Facts, error) {
	compile := sync.OnceValues(func() (*GPUInstance, error) { return o.ForGPU(GPUOptions{}) })
	return func(source *object.Program) (*verify.Facts, error) {
		g, err := compile()
		if err != nil {
			return nil, err
		}
		p := g.programs[slices.IndexFunc(g.programs, func(p *GPUProgram) bool { return p.source == source })]
		return p.facts, p.refusal
	}
}
