package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/kernel"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// An Instance is an object's maps in an arena, and its programs, verified and linked to them.
// Its methods and those of its parts may be called from any goroutine.
type Instance struct {
	arena    *Arena
	maps     []*Map
	programs []*Program
	prints   *Map
	closing  sync.Once
	inKernel *kernel.Object // in place of arena and prints
	store    atomic.Pointer[Store]
}

// ErrLayoutChanged means that a map cannot be kept, because its definition is not what it was.
var ErrLayoutChanged = errors.New("its layout has changed")

var printsSpec = &object.Map{MapSpec: &ebpf.MapSpec{Name: "printed text", Type: ebpf.RingBuf, MaxEntries: 1 << 20}}

// Instantiate makes the maps of an object, with its variables as they are set now, and verifies its programs for the CPU.
// A program that is refused, or that needs a map which cannot be made, does not stop the others.
//
// If earlier is not nil, both instances share the maps that have the same names, but for constants and program arrays.
// Each is still closed on its own.
func (a *Arena) Instantiate(o *Object, earlier *Instance) (_ *Instance, err error) {
	if earlier != nil && earlier.arena != a {
		return nil, errors.New("the earlier instance is in another arena")
	}
	in, unit := &Instance{arena: a}, &link.Unit{Arena: a.memory}
	defer func() {
		if err != nil {
			in.Close()
		}
	}()
	for _, declared := range o.loaded.Maps {
		layout, err := maps.Plan(declared.MapSpec, a.memory.Slots)
		if err != nil {
			unit.Maps = append(unit.Maps, &link.Map{Err: err})
			continue
		}
		m, err := in.newMap(declared, layout, earlier.kept(declared))
		if err != nil {
			return nil, fmt.Errorf("the map %s: %w", declared.Name, err)
		}
		in.maps, unit.Maps = append(in.maps, m), append(unit.Maps, &m.place)
	}
	layout, _ := maps.Plan(printsSpec.MapSpec, a.memory.Slots) // it is valid
	if in.prints, err = in.newMap(printsSpec, layout, earlier.kept(printsSpec)); err != nil {
		return nil, fmt.Errorf("the ring for printed text: %w", err)
	}
	unit.Prints = &in.prints.place
	in.link(unit, o.loaded.Programs)
	for _, m := range in.maps {
		if err := m.fillPrograms(); err != nil {
			return nil, fmt.Errorf("the map %s: %w", m.spec.Name, err)
		}
	}
	return in, nil
}

// kept returns the map that is to serve for a declared one, or nil.
func (in *Instance) kept(declared *object.Map) *Map {
	switch {
	case in == nil || declared.Frozen || declared.Type == ebpf.ProgramArray:
		return nil
	case declared == printsSpec:
		return in.prints
	}
	return in.Map(declared.Name)
}

func (in *Instance) link(unit *link.Unit, programs []*object.Program) {
	profile := abi.Host()
	for _, p := range programs {
		if abi.ForGPU(p.Name, p.Section) {
			continue
		}
		facts, err := verify.Program(p, profile)
		unit.Programs = append(unit.Programs, link.Source{Program: p, Facts: facts})
		in.programs = append(in.programs, &Program{instance: in, name: p.Name, section: p.Section, refusal: err})
	}
	for i, p := range in.programs {
		if p.refusal == nil {
			p.contextSize = unit.Programs[i].Facts.ContextSize
			p.linked, p.refusal = unit.Link(i)
		}
	}
}

// Close frees the maps that no other instance shares. Its programs must no longer be hooked to anything.
func (in *Instance) Close() {
	in.closing.Do(func() {
		if s := in.store.Load(); s != nil {
			s.release(in)
		}
		if in.inKernel != nil {
			defer in.inKernel.Close()
		}
		for _, m := range append(slices.Clone(in.maps), in.prints) {
			if m != nil {
				m.close()
			}
		}
	})
}

// Maps returns the maps, in the order of their names. Those of global variables are named after their sections, as .bss is.
// It leaves out those whose type or definition is not supported.
func (in *Instance) Maps() []*Map { return slices.Clone(in.maps) }

// Map returns the map with a name, or nil.
func (in *Instance) Map(name string) *Map {
	if i := slices.IndexFunc(in.maps, func(m *Map) bool { return m.spec.Name == name }); i >= 0 {
		return in.maps[i]
	}
	return nil
}

// Programs returns the programs for the CPU, refused or not, in the order of their names.
func (in *Instance) Programs() []*Program { return slices.Clone(in.programs) }

// Program returns the program with a name, or why it cannot run.
func (in *Instance) Program(name string) (*Program, error) {
	i := slices.IndexFunc(in.programs, func(p *Program) bool { return p.name == name })
	if i < 0 {
		return nil, fmt.Errorf("the object has no program for the CPU called %q", name)
	}
	if err := in.programs[i].Refusal(); err != nil {
		return nil, fmt.Errorf("the program %s is refused: %w", name, err)
	}
	return in.programs[i], nil
}

// Missed returns how many runs, of any program in the arena, were given up because threads that did not go on held all
// the slots of per-CPU maps.
func (in *Instance) Missed() uint64 {
	if in.inKernel != nil {
		return 0
	}
	return in.arena.memory.Missed()
}
