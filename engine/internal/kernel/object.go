// Package kernel runs eBPF objects in the Linux kernel, for what the engine cannot do in a process: programs that
// hook the kernel itself, and places in a process that cannot be patched.
//
// All that it makes is held by file descriptors, so the kernel removes it when xtop ends, however it ends.
package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/rlimit"

	"xtop/engine/internal/object"
)

const (
	optionsSection = ".kconfig"
	readOnly       = 1 << 7 // BPF_F_RDONLY_PROG
)

// An Object is an object's maps in the kernel, and its programs.
type Object struct {
	Maps     map[string]*Map
	Programs map[string]*Program
	// Prints is nil unless a program prints.
	Prints *Map
}

// Load makes the maps of an object, with its variables as they are set now. It shares those that kept returns,
// which may be nil, and likewise prints.
func Load(o *object.Object, kept func(*object.Map) *Map, prints *Map) (_ *Object, err error) {
	_ = rlimit.RemoveMemlock() // only kernels before 5.11 count maps against it, and a map that does not fit says so
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(o.File))
	if err != nil {
		return nil, err
	}
	unexport(spec, o.File)
	loaded := &Object{Maps: map[string]*Map{}, Programs: map[string]*Program{}}
	defer func() {
		if err != nil {
			loaded.Close()
		}
	}()
	for _, declared := range o.Maps {
		if m := kept(declared); m != nil {
			loaded.Maps[declared.Name] = m.share()
			continue
		}
		m, err := makeMap(declared)
		if err != nil {
			return nil, fmt.Errorf("the map %s: %w", declared.Name, err)
		}
		loaded.Maps[declared.Name] = m
	}
	for _, linked := range o.Programs {
		p := spec.Programs[linked.Name]
		loaded.Programs[linked.Name] = &Program{spec: p, maps: loaded.Maps, options: linked.Options}
		if loaded.Prints != nil || !calls(p, asm.FnTracePrintk) && !calls(p, asm.FnTraceVprintk) {
			continue
		}
		if prints != nil {
			loaded.Prints = prints.share()
		} else if loaded.Prints, err = watchPrints(); err != nil {
			return nil, fmt.Errorf("read what it prints: %w", err)
		}
	}
	return loaded, nil
}

// unexport has the kernel verify hidden functions with their callers, as libbpf does and its usdt.bpf.h counts on.
func unexport(spec *ebpf.CollectionSpec, file []byte) {
	hidden := map[string]bool{}
	if f, err := elf.NewFile(bytes.NewReader(file)); err == nil {
		symbols, _ := f.Symbols() // it has been read once already
		for _, s := range symbols {
			hidden[s.Name] = hidden[s.Name] || elf.ST_VISIBILITY(s.Other) == elf.STV_HIDDEN
		}
	}
	for _, p := range spec.Programs {
		for i := 1; i < len(p.Instructions); i++ {
			if function := btf.FuncMetadata(&p.Instructions[i]); function != nil && hidden[function.Name] {
				function.Linkage = btf.StaticFunc
			}
		}
	}
}

func makeMap(declared *object.Map) (*Map, error) {
	spec := declared.Copy()
	switch spec.Pinning = ebpf.PinNone; {
	case spec.Type == ebpf.ProgramArray: // filled once its programs are loaded
		spec.Contents = nil
	case declared.Data != nil:
		spec.Contents = []ebpf.MapKV{{Key: uint32(0), Value: declared.Data}}
	}
	if declared.Frozen { // the library then freezes it, and the kernel prunes branches on it
		spec.Flags |= readOnly
	}
	if declared.Name == optionsSection {
		spec.Value = nil // the kernel takes no type for it
	}
	raw, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	return newMap(raw)
}

func calls(p *ebpf.ProgramSpec, helper asm.BuiltinFunc) bool {
	return slices.ContainsFunc(p.Instructions, func(in asm.Instruction) bool { return in.IsBuiltinCall() && in.Constant == int64(helper) })
}

// Close frees the programs, and the maps that no other object shares.
func (o *Object) Close() {
	for _, p := range o.Programs {
		if p.loading.Do(func() { p.err = errClosed }); p.loaded != nil {
			_ = p.loaded.Close()
		}
		_ = p.cgroup.Close() // it may be nil
	}
	for _, m := range o.Maps {
		m.release()
	}
	if o.Prints != nil {
		o.Prints.release()
	}
}

var errClosed = errors.New("its object is closed")

// A Program is given to the kernel when it is first needed, so one that is never hooked cannot stop the others.
type Program struct {
	spec    *ebpf.ProgramSpec
	maps    map[string]*Map
	options []int

	loading sync.Once
	loaded  *ebpf.Program
	cgroup  *ebpf.Map // of an LSM program: it holds the one that the program is for
	err     error
}

// Load returns the program, or why the kernel refuses it.
func (p *Program) Load() (*ebpf.Program, error) {
	p.loading.Do(func() { p.loaded, p.err = p.load() })
	return p.loaded, p.err
}

func (p *Program) load() (*ebpf.Program, error) {
	spec := p.spec.Copy()
	switch spec.Type {
	case ebpf.UnspecifiedProgram:
		spec.Type = ebpf.Kprobe
	case ebpf.Kprobe, ebpf.TracePoint, ebpf.RawTracepoint, ebpf.PerfEvent, ebpf.Tracing, ebpf.LSM:
	default:
		return nil, fmt.Errorf("a program of type %v does more than observe: %w", spec.Type, errors.ErrUnsupported)
	}
	if spec.AttachType == ebpf.AttachModifyReturn || calls(spec, asm.FnProbeWriteUser) || calls(spec, asm.FnOverrideReturn) {
		return nil, fmt.Errorf("it would change the target's results: %w", errors.ErrUnsupported)
	}
	options := p.options
	for i := range spec.Instructions {
		switch in := &spec.Instructions[i]; {
		case !in.IsLoadFromMap():
		case in.Reference() == "" && len(options) > 0:
			if options[0] >= 0 {
				*in = p.loadOption(in, options[0])
			}
			options = options[1:]
		case p.maps[in.Reference()] != nil:
			if err := in.AssociateMap(p.maps[in.Reference()].Map); err != nil {
				return nil, err
			}
		}
	}
	if spec.Type == ebpf.LSM {
		if err := p.guard(spec); err != nil {
			return nil, err
		}
	}
	program, err := ebpf.NewProgram(spec)
	if _, judged := errors.AsType[*ebpf.VerifierError](err); errors.Is(err, syscall.EPERM) && !judged { // the library blames a limit on memory
		return nil, fmt.Errorf("the kernel forbids programs of the type %v: %w", spec.Type, syscall.EPERM)
	}
	return program, err
}

// loadOption gives a program the engine's .kconfig. The library's own lacks the options that usdt.bpf.h asks about.
func (p *Program) loadOption(old *asm.Instruction, offset int) asm.Instruction {
	in := asm.LoadMapValue(old.Dst, p.maps[optionsSection].FD(), uint32(offset)).WithSymbol(old.Symbol()).WithSource(old.Source())
	if function := btf.FuncMetadata(old); function != nil {
		in = btf.WithFuncMetadata(in, function)
	}
	return in
}
