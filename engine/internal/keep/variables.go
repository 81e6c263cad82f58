package keep

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/store"
)

// A piece of a section is a variable, or some elements of an array. Each of its units is copied at one instant.
type piece struct{ offset, size, unit int }

const longestPiece = 4096 // unless one element is longer

// A section is the memory of global variables.
type section interface {
	// glance returns all of it, as it was at no one instant. It is valid until the next glance.
	glance() ([]byte, error)
	read(to []byte, p piece) error
	set(all []byte) error
}

type variables struct {
	section
	pieces []piece // in order
}

func newVariables(spec *ebpf.MapSpec, memory section) *variables {
	v := &variables{section: memory}
	declared, ok := spec.Value.(*btf.Datasec)
	if !ok {
		v.pieces = []piece{{0, int(spec.ValueSize), int(spec.ValueSize)}}
		return v
	}
	end := 0
	byOffset := func(a, b btf.VarSecinfo) int { return int(a.Offset) - int(b.Offset) }
	for _, each := range slices.SortedFunc(slices.Values(declared.Vars), byOffset) {
		start, size := int(each.Offset), int(each.Size)
		if size == 0 || start < end || start+size > int(spec.ValueSize) {
			continue
		}
		unit := unitOf(each.Type, size)
		step := max(1, longestPiece/unit) * unit
		for end = start + size; start < end; start += step {
			v.pieces = append(v.pieces, piece{start, min(step, end-start), unit})
		}
	}
	return v
}

// unitOf returns the size of the elements of an array that is not text, or else that of the variable.
func unitOf(t btf.Type, size int) int {
	if declared, ok := t.(*btf.Var); ok {
		t = declared.Type
	}
	const deepest = 32
	for range deepest {
		array, ok := btf.As[*btf.Array](t)
		if !ok || array.Nelems == 0 || size%int(array.Nelems) != 0 || btf.UnderlyingType(array.Type).TypeName() == "char" {
			break
		}
		t, size = array.Type, size/int(array.Nelems)
	}
	return size
}

func (v *variables) Load(t *store.Table) (int, error) {
	if t.Len() == 0 {
		return 0, nil
	}
	all, err := v.glance()
	if err != nil {
		return 0, err
	}
	for e := range t.All() {
		offset := int(le.Uint32(e.Key()))
		if offset+len(e.Value()) > len(all) {
			return 0, fmt.Errorf("a stored variable at offset %d is outside it", offset)
		}
		copy(all[offset:], e.Value())
	}
	return 0, v.set(all)
}

func (v *variables) Copy(t *store.Table) (int, error) {
	all, err := v.glance()
	if err != nil {
		return 0, err
	}
	p, key := pass{Table: t}, make([]byte, 4)
	var value []byte
	for _, each := range v.pieces {
		le.PutUint32(key, uint32(each.offset))
		if e := t.Find(key); e == nil || !bytes.Equal(e.Value(), all[each.offset:][:each.size]) {
			value = slices.Grow(value[:0], each.size)[:each.size]
			p.take(e, key, value, 0, v.read(value, each))
		}
	}
	// A build with types and one without cut the same section differently.
	for e := range t.All() {
		byOffset := func(each piece, offset int) int { return each.offset - offset }
		if _, known := slices.BinarySearchFunc(v.pieces, int(le.Uint32(e.Key())), byOffset); !known {
			t.Delete(e)
		}
	}
	return p.unsteady, p.err
}
