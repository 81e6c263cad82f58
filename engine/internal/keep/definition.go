package keep

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/engine/internal/store"
)

// A definition is what is stored of a map's, before the BTF that has its types.
type definition struct{ Type, ValueSize, MaxEntries, Key, Value uint32 }

const noType = 1<<32 - 1

// Define adds a table for a map.
func Define(s *store.Store, spec *ebpf.MapSpec) (*store.Table, error) {
	var types btf.Builder
	var failure error
	id := func(t btf.Type) uint32 {
		if t == nil {
			return noType
		}
		id, err := types.Add(t)
		failure = errors.Join(failure, err)
		return uint32(id)
	}
	fixed, _ := binary.Append(nil, le, definition{uint32(spec.Type), spec.ValueSize, spec.MaxEntries, id(spec.Key), id(spec.Value)})
	encoded, err := types.Marshal(nil, &btf.MarshalOptions{Order: le})
	if err = errors.Join(failure, err); err != nil {
		return nil, fmt.Errorf("its types cannot be stored: %w", err)
	}
	return s.Define(spec.Name, int(spec.KeySize), append(fixed, encoded...)), nil
}

// Stored returns the definition that a table was made for.
func Stored(t *store.Table) (spec *ebpf.MapSpec, err error) {
	defer func() {
		if r := recover(); r != nil { // cilium/ebpf trusts some of what it reads
			spec, err = nil, fmt.Errorf("%v", r)
		}
	}()
	var d definition
	size, err := binary.Decode(t.Definition, le, &d)
	if err != nil {
		return nil, err
	}
	spec = &ebpf.MapSpec{Name: t.Name, Type: ebpf.MapType(d.Type), KeySize: uint32(t.KeySize), ValueSize: d.ValueSize, MaxEntries: d.MaxEntries}
	if d.Key == noType && d.Value == noType {
		return spec, nil
	}
	types, err := btf.LoadSpecFromReader(bytes.NewReader(t.Definition[size:]))
	if err == nil && d.Key != noType {
		spec.Key, err = types.TypeByID(btf.TypeID(d.Key))
	}
	if err == nil && d.Value != noType {
		spec.Value, err = types.TypeByID(btf.TypeID(d.Value))
	}
	return spec, err
}
