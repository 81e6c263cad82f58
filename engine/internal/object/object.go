// Package object loads the ELF objects that clang and libbpf make, and links each program into plain instructions.
package object

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/insn"
)

// An Object is a set of programs and the maps that they share, each sorted by name.
type Object struct {
	File      []byte // as cilium/ebpf can read it
	Programs  []*Program
	Maps      []*Map
	variables map[string]variable
}

// A Map is a declared map, or a section of global variables.
type Map struct {
	*ebpf.MapSpec
	Data   []byte // for a section: its only value, in place of Contents
	Frozen bool   // Data never changes once a program is verified
}

// The flags of a map that limit programs.
const (
	flagReadOnly  = 1 << 7
	flagWriteOnly = 1 << 8
)

// Readable reports whether programs may read the map's values.
func (m *Map) Readable() bool { return m.Flags&flagWriteOnly == 0 }

// Writable reports whether programs may change the map.
func (m *Map) Writable() bool { return m.Flags&flagReadOnly == 0 && !m.Frozen }

// A Program is an entry point, followed by the functions that it calls.
type Program struct {
	Name, Section string
	Code          insn.Program // refers to maps by RefMapIndex and RefMapIndexValue
	Invalid       error        // why there is no Code
	Maps          []*Map
	Unresolved    map[int]error // instructions that could not be linked and must not be reached
	Globals       map[int][]int // by first instruction: the bytes that each parameter points to, or 0 for a number
	// Options has, for each load of a .kconfig variable's address in turn, its offset, or -1 if it has no value.
	Options []int
	lines   []line
}

type line struct {
	at int
	*btf.Line
}

// Source returns the line that the instruction was compiled from, or nil if the object does not say.
func (p *Program) Source(at int) *btf.Line {
	after, _ := slices.BinarySearchFunc(p.lines, at+1, func(l line, at int) int { return l.at - at })
	if after == 0 {
		return nil
	}
	return p.lines[after-1].Line
}

// Load reads an object, and relocates it for kernel.
func Load(data []byte, kernel Kernel) (o *Object, err error) {
	im, err := readImage(data)
	if err != nil {
		return nil, err
	}
	// cilium/ebpf trusts some of the types and indexes that it reads.
	defer func() {
		if r := recover(); r != nil {
			o, err = nil, fmt.Errorf("it is malformed: %v", r)
		}
	}()
	im.strengthen()
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(im.data))
	if err != nil {
		return nil, err
	}
	if len(spec.Programs) == 0 {
		return nil, errors.New("it has no program in a named section")
	}
	o = &Object{File: im.data, variables: map[string]variable{}}
	l := &linker{spec: spec, kernel: kernel, externals: im.externals(), maps: map[string]int{}}
	l.target = sync.OnceValues(l.relocationTarget)
	for _, name := range slices.Sorted(maps.Keys(spec.Maps)) {
		l.maps[name] = len(o.Maps)
		o.Maps = append(o.Maps, newMap(name, spec.Maps[name]))
	}
	for name, v := range spec.Variables {
		global := variable{bytes: o.Maps[l.maps[v.SectionName]].Data[v.Offset:][:v.Size()]}
		if v.Type != nil {
			global.kind = v.Type.Type
		}
		o.variables[name] = global
	}
	if v, ok := o.variables["xtop_arm64"]; ok && runtime.GOARCH == "arm64" { // of engine/include/registers.h
		v.store(1)
	}
	if err := l.addOptions(o); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Programs)) {
		p := &Program{Name: name, Section: spec.Programs[name].SectionName, Maps: o.Maps, Unresolved: map[int]error{}, Globals: map[int][]int{}}
		p.Invalid = l.link(p, spec.Programs[name].Instructions)
		p.Options, l.optionLoads = l.optionLoads, nil
		o.Programs = append(o.Programs, p)
	}
	return o, nil
}

func newMap(name string, spec *ebpf.MapSpec) *Map {
	m := &Map{MapSpec: spec}
	m.Name = name
	if strings.HasPrefix(name, ".") && len(spec.Contents) == 1 {
		if data, ok := spec.Contents[0].Value.([]byte); ok && len(data) == int(spec.ValueSize) {
			m.Data, m.Contents, m.Frozen = data, nil, spec.Flags&flagReadOnly != 0
		}
	}
	return m
}
