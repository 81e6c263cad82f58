package engine

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/gpumaps"
)

// A GPUMap is a map in device memory. Reading it copies from the device while kernels run on.
type GPUMap struct {
	instance *GPUInstance
	placed   gpumaps.Reader
}

// Maps returns the maps that the programs use, in the order of their names. Global variables are in maps named as
// their sections.
func (g *GPUInstance) Maps() []*GPUMap { return slices.Clone(g.maps) }

// Map returns the map with a name, or nil if the programs use none.
func (g *GPUInstance) Map(name string) *GPUMap {
	for _, m := range g.maps {
		if m.placed.Name == name {
			return m
		}
	}
	return nil
}

// Spec returns the map's declaration, which must not be changed.
func (m *GPUMap) Spec() *ebpf.MapSpec { return m.placed.MapSpec }

// Offset returns where an array's values start in the block. Each is padded to 8 bytes, and those of a key's threads
// or warps follow one another.
func (m *GPUMap) Offset() int64 { return m.placed.Values() }

// IsRing reports whether the map holds records, not entries.
func (m *GPUMap) IsRing() bool { return m.placed.Kind == gpumaps.Ring }

// IsHash reports whether it is a hash map.
func (m *GPUMap) IsHash() bool { return m.placed.Kind == gpumaps.Hash }

// IsPerThread reports whether the map is an array with a value for each thread or warp.
func (m *GPUMap) IsPerThread() bool {
	return m.placed.Kind == gpumaps.ThreadArray || m.placed.Kind == gpumaps.WarpArray
}

// Written reports whether a program may change the map's entries.
func (m *GPUMap) Written() bool {
	return slices.ContainsFunc(m.instance.programs, func(p *GPUProgram) bool { return p.refusal == nil && p.facts.Written[m.placed.Map.Map] })
}

// Entries calls visit with each key and its value, or its values for every thread or warp. A ring has none.
func (m *GPUMap) Entries(visit func(key []byte, values Values)) error {
	if m.IsRing() {
		return nil
	}
	return m.placed.Entries(m.instance.memory, func(key []byte, values [][]byte) { visit(key, values) })
}

// Update sets an entry of an array, or of a hash map that is not Written. A nil value deletes from a hash map.
func (m *GPUMap) Update(key, value []byte) error {
	if m.placed.Kind == gpumaps.Hash && m.Written() {
		return fmt.Errorf("the hash map %s is changed on the GPU, so the host can only read it", m.placed.Name)
	}
	return m.placed.Put(m.instance.memory, key, value)
}

// Read passes on the records that a ring has gained, and makes room for more.
func (m *GPUMap) Read(deliver func(record []byte)) error {
	if !m.IsRing() {
		return fmt.Errorf("the map %s is not a ring buffer", m.placed.Name)
	}
	return m.placed.Read(m.instance.memory, deliver)
}

// Lost returns how many records or new entries found no room. For a per-thread or per-warp array it is 1 once a thread
// or warp had no value.
func (m *GPUMap) Lost() (uint64, error) { return m.placed.Lost(m.instance.memory) }

// ReadPrints passes on what the programs have printed since the last call, and returns how many lines in all found no room.
func (g *GPUInstance) ReadPrints(deliver func(text string)) (lost uint64, err error) {
	if g.prints.Map == nil {
		return 0, nil
	}
	err = g.prints.Read(g.memory, func(record []byte) {
		if len(record) == gpumaps.PrintSize {
			deliver(printedOnGPU(record))
		}
	})
	if err != nil {
		return 0, err
	}
	return g.prints.Lost(g.memory)
}

func printedOnGPU(record []byte) string {
	le := binary.LittleEndian
	format := cString(record[gpumaps.PrintFormat:][:min(le.Uint32(record[gpumaps.PrintLength:]), gpumaps.MaxFormat)])
	flags, values := le.Uint32(record[gpumaps.PrintFlags:]), make([]uint64, 3)
	if flags&gpumaps.PrintVerbatim != 0 {
		return format
	}
	for i := range values {
		values[i] = le.Uint64(record[gpumaps.PrintArgs+8*i:])
	}
	return sprintf(format, values, func(i int) string {
		if flags>>i&1 == 0 {
			return ""
		}
		return cString(record[gpumaps.PrintTexts+i*gpumaps.MaxText:][:gpumaps.MaxText])
	})
}
