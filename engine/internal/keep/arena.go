package keep

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/host"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/store"
)

// InArena returns one of the engine's maps.
func InArena(m *maps.Map, spec *ebpf.MapSpec) (Map, error) {
	values := arenaValues{Map: m, spec: spec}
	switch {
	case isSection(spec):
		return newVariables(spec, arenaSection{m}), nil
	case m.Kind == maps.Array:
		return &arenaArray{values, make([]bool, m.MaxEntries)}, nil
	}
	h := &arenaHash{arenaValues: values, stack: host.NewStack(), arguments: make([]byte, m.KeySize+m.ValueSize)}
	var err error
	if h.find, err = h.operation("hash_find"); err == nil {
		h.update, err = h.operation("hash_update")
	}
	return h, err
}

type arenaSection struct{ *maps.Map }

func (s arenaSection) glance() ([]byte, error) { return s.Bytes()[:s.ValueSize], nil }

func (s arenaSection) set(all []byte) error {
	copy(s.Bytes(), all)
	return nil
}

func (s arenaSection) read(to []byte, p piece) error {
	for at := 0; at < p.size; at += p.unit {
		if !s.Arena.Steady(to[at:][:p.unit], s.Start+p.offset+at) {
			return errUnsteady
		}
	}
	return nil
}

type arenaValues struct {
	*maps.Map
	spec   *ebpf.MapSpec
	buffer []byte
}

// has reports whether an entry looks as it is stored.
func (a *arenaValues) has(entry int, stored []byte) bool {
	for slot := range a.UsedSlots() {
		value := a.Place(entry, slot)
		if len(stored) == 0 && !isZero(value) || len(stored) > 0 && !bytes.HasPrefix(stored, value) {
			return false
		}
		stored = stored[min(len(stored), len(value)):]
	}
	return len(stored) == 0
}

func (a *arenaValues) values(entry int) ([]byte, error) {
	slots := a.UsedSlots()
	a.buffer = slices.Grow(a.buffer[:0], slots*a.ValueSize)[:slots*a.ValueSize]
	for slot := range slots {
		if !a.Arena.Steady(a.buffer[slot*a.ValueSize:][:a.ValueSize], a.Offset(entry, slot)) {
			return nil, errUnsteady
		}
	}
	return trimmed(a.buffer, a.ValueSize), nil
}

// admit returns stored values, once the slots that they need are in use.
func (a *arenaValues) admit(stored []byte) ([]byte, error) {
	if a.SlotStride == 0 {
		return fitted(stored, a.ValueSize, 1)
	}
	values, err := fitted(stored, a.ValueSize, a.Arena.Slots)
	a.Arena.UseSlots(len(values) / a.ValueSize)
	return values, err
}

func (a *arenaValues) set(entry int, values []byte) {
	for slot := 0; len(values) > 0; slot++ {
		values = values[copy(a.Place(entry, slot), values):]
	}
}

type arenaArray struct {
	arenaValues
	stored []bool // by index
}

func (a *arenaArray) Load(t *store.Table) (int, error) {
	for e := range t.All() {
		index, err := storedIndex(e.Key(), a.spec)
		if err != nil {
			return 0, err
		}
		values, err := a.admit(e.Value())
		if err != nil {
			return 0, err
		}
		a.set(index, values)
	}
	return 0, nil
}

func (a *arenaArray) Copy(t *store.Table) (int, error) {
	p, key := pass{Table: t, sparse: true}, make([]byte, 4)
	refresh := func(e *store.Entry, index int) {
		le.PutUint32(key, uint32(index))
		values, err := a.values(index)
		p.take(e, key, values, 0, err)
	}
	clear(a.stored)
	for e := range t.All() {
		index := int(le.Uint32(e.Key()))
		if a.stored[index] = true; !a.has(index, e.Value()) {
			refresh(e, index)
		}
	}
	for index, stored := range a.stored {
		if !stored && !a.has(index, nil) {
			refresh(nil, index)
		}
	}
	return p.unsteady, p.err
}

// An arenaHash runs the helpers as machine code, since the interpreter would take seconds over a million keys.
type arenaHash struct {
	arenaValues
	find, update *host.Program
	stack        host.Stack
	arguments    []byte // a key and a value, where they do not move
	tags         []uint32
}

func (h *arenaHash) operation(name string) (*host.Program, error) {
	image, err := link.Operation(h.Arena, &link.Map{Layout: h.Layout}, name).Compile()
	if err != nil {
		return nil, err
	}
	loaded, err := host.Load(image.Bind(link.Binding{Arena: h.Arena.Address()}))
	if err == nil {
		runtime.AddCleanup(h, (*host.Program).Close, loaded)
	}
	return loaded, err
}

func (h *arenaHash) run(operation *host.Program, key []byte) int {
	copy(h.arguments, key)
	address := uint64(uintptr(unsafe.Pointer(&h.arguments[0])))
	result := operation.Call([5]uint64{0, address, address + uint64(h.KeySize)}, h.stack)
	runtime.KeepAlive(h)
	return int(result)
}

func (h *arenaHash) Load(t *store.Table) (dropped int, _ error) {
	const full = -7
	clear(h.arguments)
	for e := range t.All() {
		values, err := h.admit(e.Value())
		if err != nil {
			return 0, err
		}
		e.Note = 0
		result := h.run(h.update, e.Key())
		if result == full {
			dropped++
			continue
		}
		number := h.run(h.find, e.Key())
		if result != 0 || number <= 0 {
			return 0, fmt.Errorf("its memory is damaged (error %d)", -result)
		}
		h.set(number-1, values)
		e.Note = uint64(h.Sight(number-1, e.Key()))
	}
	h.tags = h.Tags()
	return dropped, nil
}

// read looks first where the key was last seen.
func (h *arenaHash) read(key []byte, seen maps.Sighting) ([]byte, maps.Sighting, error) {
	const attempts = 1000
	for range attempts {
		if h.Holds(seen) {
			if values, err := h.values(seen.Entry()); h.Holds(seen) {
				return values, seen, err
			}
		}
		number := h.run(h.find, key)
		if number == 0 {
			return nil, 0, errAbsent
		} else if number < 0 {
			break
		}
		seen = h.Sight(number-1, key)
	}
	return nil, 0, errUnsteady
}

// Copy adds the new keys first. Those that remain after that were there together, so they fit the map.
func (h *arenaHash) Copy(t *store.Table) (int, error) {
	p := pass{Table: t}
	missed := h.Arrivals(h.tags, store.Batch, func(keys [][]byte) bool {
		t.Expect(keys)
		all := true
		for _, key := range keys {
			if t.Find(key) == nil {
				values, seen, err := h.read(key, 0)
				all = p.take(nil, key, values, uint64(seen), err) && all
			}
		}
		return all
	})
	for e := range t.All() {
		if seen := maps.Sighting(e.Note); seen == 0 || !h.has(seen.Entry(), e.Value()) || !h.Holds(seen) {
			values, seen, err := h.read(e.Key(), seen)
			p.take(e, e.Key(), values, uint64(seen), err)
		}
	}
	return p.unsteady + missed, p.err
}
