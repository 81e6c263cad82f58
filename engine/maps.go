package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/interp"
	"xtop/engine/internal/kernel"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/object"
)

// A Map is one of an instance's maps. Keys and values are bytes, as programs see them.
type Map struct {
	*storage
	instance *Instance
	spec     *ebpf.MapSpec
	frozen   bool
	closed   atomic.Bool
	inKernel *kernel.Map // in place of storage
}

// A storage is a map's memory, which instances may share.
type storage struct {
	memory maps.Map
	place  link.Map
	reader *maps.Reader // of a ring
	users  atomic.Int32

	find, update, remove func() *operation // of a hash map
}

// The errors of operations on entries.
var (
	ErrNoKey = errors.New("the map has no such key")
	ErrFull  = errors.New("the map is full")

	errDamaged = errors.New("the map's memory is damaged, or changes too fast")
)

// Values is what a key has: one value or, in a per-CPU map, one for each slot that has been used.
type Values [][]byte

// Sum adds the values up, taking each as a row of 64-bit numbers. A shorter rest counts as one more.
func (v Values) Sum() []uint64 {
	var sums []uint64
	for _, value := range v {
		for i := 0; 8*i < len(value); i++ {
			if i == len(sums) {
				sums = append(sums, 0)
			}
			var word [8]byte
			copy(word[:], value[8*i:])
			sums[i] += binary.LittleEndian.Uint64(word[:])
		}
	}
	return sums
}

func (in *Instance) newMap(declared *object.Map, layout maps.Layout, earlier *Map) (*Map, error) {
	m := &Map{instance: in, spec: declared.MapSpec, frozen: declared.Frozen}
	if earlier != nil {
		if earlier.closed.Load() {
			return nil, os.ErrClosed
		}
		if change := object.LayoutChange(earlier.spec, m.spec); change != "" {
			return nil, fmt.Errorf("%w: %s", ErrLayoutChanged, change)
		}
		if earlier.place.Frozen == nil {
			m.storage = earlier.storage
			m.users.Add(1)
			return m, nil
		}
	}
	arena := in.arena.memory
	var err error
	if layout.Extent, err = arena.Allocate(layout.Size); err != nil {
		return nil, err
	}
	s := &storage{memory: maps.Map{Layout: layout, Arena: arena}, place: link.Map{Layout: layout}}
	s.users.Store(1)
	s.find, s.update, s.remove = s.operation("hash_find"), s.operation("hash_update"), s.operation("hash_delete")
	switch {
	case layout.Kind == maps.Ring:
		s.reader = maps.NewReader(&s.memory)
	case declared.Frozen:
		s.place.Frozen = slices.Clone(declared.Data)
	case slices.ContainsFunc(declared.Data, func(b byte) bool { return b != 0 }):
		copy(s.memory.Places(0)[0], declared.Data)
	}
	m.storage = s
	return m, nil
}

func (m *Map) close() {
	if m.closed.Store(true); m.inKernel == nil && m.users.Add(-1) == 0 {
		m.memory.Arena.Free(m.memory.Extent)
	}
}

// Spec returns the map's definition, with the BTF types of its key and value if the object has them.
// The caller must not change it.
func (m *Map) Spec() *ebpf.MapSpec { return m.spec }

func (m *Map) checkKey(key []byte) error {
	switch {
	case m.closed.Load():
		return os.ErrClosed
	case m.spec.Type == ebpf.RingBuf || m.spec.Type == ebpf.PerfEventArray:
		return fmt.Errorf("%s has records, and no keys", m.spec.Name)
	case m.inKernel == nil && len(key) != m.memory.KeySize:
		return fmt.Errorf("a key of %s has %d bytes, not %d", m.spec.Name, m.memory.KeySize, len(key))
	}
	return nil
}

// Lookup returns a copy of what a key has, or ErrNoKey. It does not count as a use in an LRU map.
func (m *Map) Lookup(key []byte) (Values, error) {
	defer runtime.KeepAlive(m)
	if err := m.checkKey(key); err != nil {
		return nil, err
	}
	if m.inKernel != nil {
		values, err := m.inKernel.Values(key)
		return values, entryError(err)
	}
	if m.memory.Kind != maps.Hash {
		index := int(binary.LittleEndian.Uint32(key))
		switch {
		case !m.memory.Has(index):
			return nil, ErrNoKey
		case m.place.Frozen != nil:
			return Values{slices.Clone(m.place.Frozen)}, nil
		}
		return m.memory.Values(index), nil
	}
	const attempts = 1000
	for range attempts {
		entry, err := m.entry(key)
		if err != nil {
			return nil, err
		}
		if values, ok := m.memory.Read(entry, key); ok {
			return values, nil
		}
	}
	return nil, errDamaged
}

func (m *Map) entry(key []byte) (int, error) {
	number, err := m.find().run(key, nil)
	if err == nil && number == 0 {
		err = ErrNoKey
	}
	return number - 1, err
}

// Update sets a key's value. In a per-CPU map that is the first slot's, and the others become zeros.
func (m *Map) Update(key, value []byte) error {
	defer runtime.KeepAlive(m)
	switch err := m.checkKey(key); {
	case err != nil:
		return err
	case m.inKernel != nil:
		return entryError(m.inKernel.Set(key, value))
	case m.place.Frozen != nil || m.memory.Kind == maps.Stacks || m.memory.Kind == maps.Programs:
		return fmt.Errorf("the values of %s cannot be set", m.spec.Name)
	case len(value) != m.memory.ValueSize:
		return fmt.Errorf("a value of %s has %d bytes, not %d", m.spec.Name, m.memory.ValueSize, len(value))
	}
	var entry int
	if m.memory.Kind == maps.Array {
		if entry = int(binary.LittleEndian.Uint32(key)); !m.memory.Has(entry) {
			return ErrNoKey
		}
		copy(m.memory.Places(entry)[0], value)
	} else if _, err := m.update().run(key, value); err != nil || m.memory.SlotStride == 0 {
		return err
	} else if entry, err = m.entry(key); err != nil {
		return nil // a program has deleted it since
	}
	for _, place := range m.memory.Places(entry)[1:] {
		clear(place)
	}
	return nil
}

// Delete removes a key from a hash map, a stack from a stack trace map, or a program from a program array.
func (m *Map) Delete(key []byte) error {
	defer runtime.KeepAlive(m)
	switch err := m.checkKey(key); {
	case err != nil:
		return err
	case m.inKernel != nil:
		return entryError(m.inKernel.Delete(key))
	case m.memory.Kind == maps.Array:
		return fmt.Errorf("%s is an array, whose keys cannot be deleted", m.spec.Name)
	case m.memory.Kind == maps.Hash:
		_, err := m.remove().run(key, nil)
		return err
	}
	index := int(binary.LittleEndian.Uint32(key))
	if !m.memory.Has(index) {
		return ErrNoKey
	}
	m.memory.Remove(index)
	return nil
}

// All yields copies of the keys and their values, while programs go on changing them. A ring has none.
func (m *Map) All() iter.Seq2[[]byte, Values] {
	return func(yield func([]byte, Values) bool) {
		defer runtime.KeepAlive(m)
		switch {
		case m.closed.Load():
		case m.inKernel != nil:
			m.inKernel.All()(func(key []byte, values [][]byte) bool { return yield(key, values) })
		case m.reader != nil:
		case m.place.Frozen != nil:
			yield(make([]byte, 4), Values{slices.Clone(m.place.Frozen)})
		default:
			m.memory.All()(func(key []byte, values [][]byte) bool { return yield(key, values) })
		}
	}
}

// SetProgram puts a program of the same instance at an index of a program array.
func (m *Map) SetProgram(index int, p *Program) error {
	defer runtime.KeepAlive(m)
	number := slices.Index(m.instance.programs, p) + 1
	switch {
	case m.closed.Load():
		return os.ErrClosed
	case m.spec.Type != ebpf.ProgramArray:
		return fmt.Errorf("%s is not a program array", m.spec.Name)
	case index < 0 || index >= int(m.spec.MaxEntries):
		return fmt.Errorf("%s has no index %d", m.spec.Name, index)
	case number == 0:
		return errors.New("the program is not of the same instance")
	case m.inKernel != nil:
		return m.setKernelProgram(index, p)
	case p.refusal != nil:
		return fmt.Errorf("the program %s is refused: %w", p.name, p.refusal)
	}
	binary.LittleEndian.PutUint32(m.memory.Places(index)[0], uint32(number))
	return nil
}

// fillPrograms gives a program array the contents that it is declared with.
func (m *Map) fillPrograms() error {
	if m.spec.Type != ebpf.ProgramArray {
		return nil
	}
	for _, declared := range m.spec.Contents {
		index, _ := declared.Key.(uint32)
		p, err := m.instance.Program(fmt.Sprint(declared.Value))
		if err == nil {
			err = m.SetProgram(int(index), p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Read calls each with the records that are now in a ring buffer or a perf event array, in the order of their
// reservations, and does not wait for more. A record is valid until each returns, which must not read the same map.
func (m *Map) Read(each func(record []byte)) {
	defer runtime.KeepAlive(m)
	switch {
	case m.closed.Load():
	case m.inKernel != nil:
		m.inKernel.Read(each)
	case m.reader != nil:
		m.reader.Read(time.Now(), each)
	}
}

// Lost returns how many records found the ring full, or were left unfinished for a second.
func (m *Map) Lost() uint64 {
	defer runtime.KeepAlive(m)
	if m.inKernel != nil {
		return m.inKernel.Lost()
	}
	if m.reader == nil || m.closed.Load() {
		return 0
	}
	return m.reader.Lost()
}

// An operation is a helper's function for one hash map. The interpreter runs it, and so checks every access.
type operation struct {
	code *link.Program
	env  interp.Env
}

// Where an operation sees its memory.
const (
	keyAddress = (1 + iota) << 44
	valueAddress
	threadAddress
	stackAddress
	arenaAddress
)

func (s *storage) operation(name string) func() *operation {
	return sync.OnceValue(func() *operation {
		code := link.Operation(s.memory.Arena, &s.place, name)
		return &operation{code, interp.Env{
			Regions:   []interp.Region{{Base: arenaAddress, Data: s.memory.Arena.Bytes}, {Base: threadAddress, Data: make([]byte, link.ThreadSize)}},
			Addresses: code.Addresses(link.Binding{Arena: arenaAddress}, 0),
			Thread:    threadAddress,
		}}
	})
}

var interpreterStacks = sync.Pool{New: func() any { return new([interp.StackSize]byte) }}

func (o *operation) run(key, value []byte) (int, error) {
	const noEntry, tooBig = -2, -7
	stack := interpreterStacks.Get().(*[interp.StackSize]byte)
	defer interpreterStacks.Put(stack)
	env := o.env
	env.Stack = interp.Region{Base: stackAddress, Data: stack[:]}
	env.Regions = append(slices.Clip(env.Regions), interp.Region{Base: keyAddress, Data: key}, interp.Region{Base: valueAddress, Data: value})
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	result, err := interp.Run(ctx, o.code.Code, env, [5]uint64{0, keyAddress, valueAddress})
	switch result := int(result); {
	case result == noEntry:
		return 0, ErrNoKey
	case result == tooBig:
		return 0, ErrFull
	case err != nil || result < 0:
		return 0, errDamaged
	default:
		return result, nil
	}
}
