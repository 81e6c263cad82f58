package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// A Sharing is how programs on the CPU and on the GPU come to see the same map.
type Sharing uint8

// The ways to share. Each side has its own ring buffers and its own copy of constants.
const (
	InHostMemory Sharing = iota + 1 // an array, for GPUOptions.HostArrays
	CopiedToGPU                     // a hash map that only the CPU changes
	CopiedToCPU                     // a hash map that only the GPU changes
)

// SharedMaps returns, by name, the maps that programs on both sides use.
func (o *Object) SharedMaps() (map[string]Sharing, error) {
	g, err := o.ForGPU(GPUOptions{})
	if err != nil {
		return nil, err
	}
	used, written := map[*object.Map]bool{}, map[*object.Map]bool{}
	for _, p := range o.loaded.Programs {
		if abi.ForGPU(p.Name, p.Section) {
			continue
		}
		facts, err := verify.Program(p, abi.Host())
		for at, in := range p.Code {
			if err == nil && facts.Reached[at] && (in.Ref == insn.RefMapIndex || in.Ref == insn.RefMapIndexValue) {
				m := p.Maps[uint32(in.Imm)]
				used[m], written[m] = true, written[m] || facts.Written[m]
			}
		}
	}
	shared := map[string]Sharing{}
	for _, m := range g.maps {
		switch source, kind := m.placed.Map.Map, m.placed.Kind; {
		case !used[source] || source.Frozen || kind == gpumaps.Ring:
		case kind != gpumaps.Hash:
			shared[source.Name] = InHostMemory
		case !m.Written():
			shared[source.Name] = CopiedToGPU
		case !written[source]:
			shared[source.Name] = CopiedToCPU
		default:
			return nil, fmt.Errorf("the hash map %s is changed both on the CPU and on the GPU, whose atomic operations do not exclude each other", source.Name)
		}
	}
	return shared, nil
}

// Extent returns the arena's file, by which its mapping in another process can be found, and the whole pages in it
// that hold an array's values.
func (m *Map) Extent() (file fs.FileInfo, offset, size int64, err error) {
	if m.storage == nil || m.memory.Arena == nil {
		return nil, 0, 0, errors.New("the map is not in an arena")
	}
	file, err = m.memory.Arena.File.Stat()
	return file, int64(m.memory.Start), int64(m.memory.Size), err
}

// Adopt copies the entries of an earlier instance's maps to those of the same names and layouts, but for constants.
func (g *GPUInstance) Adopt(earlier *GPUInstance) error {
	for _, m := range g.maps {
		old := earlier.Map(m.placed.Name)
		if old == nil || m.IsRing() || m.placed.Frozen || object.LayoutChange(old.Spec(), m.Spec()) != "" {
			continue
		}
		size := min(m.placed.Slots*m.placed.Stride, old.placed.Slots*old.placed.Stride)
		from, to := io.NewSectionReader(earlier.memory, old.Offset(), size), io.NewOffsetWriter(g.memory, m.Offset())
		if _, err := io.CopyBuffer(to, from, make([]byte, 1<<20)); err != nil {
			return err
		}
	}
	return nil
}
