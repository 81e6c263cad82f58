// Package aot compiles an object ahead of time, to a relocatable ELF file and its C header. The programs, the helpers
// and the maps are those that the engine links for a hook; only the arena is static memory. It runs on any host.
package aot

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
	"xtop/internal/fault"
)

const (
	mapAlignment = 128
	maxMemory    = 1 << 30 // half of what the code can reach, which leaves room for the program that links it
	printBytes   = 64 << 10
)

// needXtop are the helpers that verify, and still mean nothing in a plain program.
var needXtop = map[asm.BuiltinFunc]string{
	abi.FnOutputSample:   "its records are for xtop's unwinder",
	asm.FnOverrideReturn: "only a hook can skip a call",
	asm.FnSetRetval:      "only a hook can skip a call",
}

type compiler struct {
	file   *File
	header *header
	unit   link.Unit
	maps   []*object.Map
}

// Compile returns the file and the header of an object. Each name in them starts with prefix.
func Compile(o *object.Object, arch, prefix string, slots int) (code, declarations []byte, err error) {
	if prefix == "" || identifier(prefix+"_") != prefix+"_" {
		return nil, nil, fmt.Errorf("a name in C cannot start with %q", prefix)
	}
	// Every run tries the first slot first, so a program with one thread touches no other.
	c := &compiler{header: newHeader(prefix), unit: link.Unit{Arena: &maps.Arena{Slots: slots, Spread: 1}, Standalone: arch}, maps: o.Maps}
	if c.file, err = NewFile(arch); err != nil {
		return nil, nil, err
	}
	for _, p := range o.Programs {
		facts, err := c.check(p)
		if err != nil {
			return nil, nil, err
		}
		c.unit.Programs = append(c.unit.Programs, link.Source{Program: p, Facts: facts})
	}
	if err := c.place(); err != nil {
		return nil, nil, err
	}
	for i, p := range c.unit.Programs {
		if err := c.program(i); err != nil {
			return nil, nil, fmt.Errorf("refused %s: %w", p.Name, err)
		}
	}
	if err := c.accessors(); err != nil {
		return nil, nil, err
	}
	return c.file.Bytes(), c.header.bytes(arch), nil
}

// helpersOf returns the helpers that a program can call.
func helpersOf(p link.Source) (called []asm.BuiltinFunc) {
	for at, in := range p.Code {
		if in.Op == insn.CallHelper && p.Facts.Reached[at] {
			called = append(called, asm.BuiltinFunc(in.Imm))
		}
	}
	return called
}

func (c *compiler) check(p *object.Program) (*verify.Facts, error) {
	const remedy = "Take it out of the object, or run it with xtop probe"
	if abi.ForGPU(p.Name, p.Section) {
		return nil, fault.New(remedy, "refused %s: it is for the GPU", p.Name)
	}
	if kind, _, _ := strings.Cut(p.Section, "/"); kind == "usdt" {
		return nil, fault.New(remedy, "refused %s: a usdt program needs xtop to find its marker's arguments", p.Name)
	}
	profile := abi.For(c.unit.Standalone)
	facts, err := verify.Program(p, profile)
	if err != nil {
		return nil, fault.New("Change it, or turn that code off with --set", "refused %s: %w", p.Name, err)
	}
	for _, id := range helpersOf(link.Source{Program: p, Facts: facts}) {
		if why, needs := needXtop[id]; needs {
			return nil, fault.New(remedy, "refused %s: the helper %s needs xtop: %s", p.Name, profile.Helpers[id].Name, why)
		}
	}
	return facts, nil
}

func prints(p link.Source) bool {
	return slices.ContainsFunc(helpersOf(p), func(id asm.BuiltinFunc) bool { return id == asm.FnTracePrintk || id == asm.FnTraceVprintk })
}

// place gives the maps their memory. As in the engine, a bad definition refuses only a program that can reach it.
func (c *compiler) place() error {
	c.file.allocate(c.unit.Arena.HeaderSize(), nil)
	for _, declared := range c.maps {
		m := new(link.Map)
		c.unit.Maps = append(c.unit.Maps, m)
		if m.Layout, m.Err = maps.Plan(declared.MapSpec, c.unit.Arena.Slots); m.Err != nil {
			continue
		} else if declared.Frozen {
			m.Frozen = declared.Data
			continue
		}
		if c.file.bssSize+len(c.file.data)+m.Size > maxMemory {
			return fault.New("Lower max_entries, or --slots if it is per CPU", "with %s, which takes %d bytes, the maps need more than 1 GiB", declared.Name, m.Size)
		}
		first, err := c.contents(declared, m.Layout)
		if err != nil {
			return fmt.Errorf("the map %s: %w", declared.Name, err)
		}
		m.Start = c.file.allocate(m.Size, first)
	}
	if slices.ContainsFunc(c.unit.Programs, prints) {
		layout, _ := maps.Plan(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: printBytes}, 1) // it is valid
		layout.Start = c.file.allocate(layout.Size, nil)
		c.unit.Prints = &link.Map{Layout: layout}
	}
	return nil
}

// contents returns what a map starts with, or nil for zeros.
func (c *compiler) contents(declared *object.Map, layout maps.Layout) (first []byte, _ error) {
	if slices.ContainsFunc(declared.Data, func(b byte) bool { return b != 0 }) {
		return declared.Data, nil
	}
	if layout.Kind != maps.Programs || len(declared.Contents) == 0 {
		return nil, nil
	}
	first = make([]byte, layout.Size)
	for _, each := range declared.Contents {
		index, _ := each.Key.(uint32)
		number := 1 + slices.IndexFunc(c.unit.Programs, func(p link.Source) bool { return p.Name == fmt.Sprint(each.Value) })
		if number == 0 || int(index) >= layout.MaxEntries {
			return nil, fmt.Errorf("it cannot hold %v at index %d", each.Value, index)
		}
		binary.LittleEndian.PutUint32(first[int(index)*layout.Stride:], uint32(number))
	}
	return first, nil
}

func (c *compiler) program(index int) error {
	p, err := c.unit.Link(index)
	if err != nil {
		return err
	}
	name, err := c.header.program(c.unit.Programs[index], p)
	if err != nil {
		return err
	}
	return c.file.Add(name, p, true)
}

// An accessor is a function of src/outside.h. In its parameters, KEY and VALUE stand for the map's types.
type accessor struct{ template, result, suffix, parameters string }

const lookupParameters, updateParameters = "const KEY *key, VALUE *value", "const KEY *key, const VALUE *value, uint64_t flags"

var (
	arrayAccessors = []accessor{{"array_lookup", "int ", "_lookup", lookupParameters}, {"array_update", "int ", "_update", updateParameters}}
	accessors      = map[maps.Kind][]accessor{
		maps.Array: arrayAccessors, maps.Programs: arrayAccessors,
		maps.Hash: {
			{"hash_lookup", "int ", "_lookup", lookupParameters}, {"hash_update", "int ", "_update", updateParameters},
			{"hash_delete", "int ", "_delete", "const KEY *key"}, {"hash_next_key", "int ", "_next_key", "const KEY *after, KEY *key"},
		},
		maps.Stacks: {{"stack_lookup", "int ", "_lookup", lookupParameters}, {"stack_delete", "int ", "_delete", "const KEY *key"}},
		maps.Ring:   {{"ring_read", "long ", "_read", "void *record, size_t room"}, {"ring_lost", "uint64_t ", "_lost", "void"}},
	}
	variableAccessors = []accessor{{"variables", "VALUE *", "", "void"}}
	slotAccessors     = []accessor{{"missed", "uint64_t ", "", "void"}}
)

// accessors adds the functions through which the C program uses the maps.
func (c *compiler) accessors() (err error) {
	add := func(name string, m *link.Map, spec *ebpf.MapSpec, list []accessor) {
		for _, a := range list {
			function, taken := c.header.accessor(name, spec, a)
			err = cmp.Or(err, taken, c.file.Add(function, c.unit.Operation(m, "outside_"+a.template), false))
		}
	}
	for i, declared := range c.maps {
		m := c.unit.Maps[i]
		if m.Err != nil || m.Frozen != nil {
			continue
		}
		c.header.describeMap(declared.MapSpec, m.Layout, c.unit.Programs)
		if strings.HasPrefix(declared.Name, ".") {
			add(declared.Name[1:], m, declared.MapSpec, variableAccessors)
		} else {
			add(declared.Name, m, declared.MapSpec, accessors[m.Kind])
		}
	}
	if c.unit.Prints != nil {
		c.header.comment("The records of bpf_printk.")
		add("printk", c.unit.Prints, new(ebpf.MapSpec), accessors[maps.Ring])
		err = cmp.Or(err, c.header.formatter())
	}
	c.header.slots(c.unit.Arena.Slots)
	add("missed", nil, new(ebpf.MapSpec), slotAccessors)
	return err
}
