package keep

import (
	"bytes"
	"cmp"
	"errors"
	"reflect"
	"slices"
	"syscall"
	"unsafe"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/kernel"
	"xtop/engine/internal/store"
)

// InKernel returns one of the kernel's maps.
func InKernel(m *kernel.Map, spec *ebpf.MapSpec) Map {
	k := &kernelMap{Map: m, spec: spec, keySize: int(spec.KeySize), valueSize: int(spec.ValueSize), cpus: m.CPUs()}
	if isSection(spec) {
		return newVariables(spec, k)
	}
	return k
}

type kernelMap struct {
	*kernel.Map
	spec                     *ebpf.MapSpec
	keySize, valueSize, cpus int
	passes                   uint64 // an entry's note is the last that saw it
}

func (k *kernelMap) lookup(key []byte) ([]byte, error) {
	values, err := k.Values(key)
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil, errAbsent
	}
	return slices.Concat(values...), err
}

// settle looks a key up until two lookups in a row have agreed on each unit of a piece. to starts with the first of them.
func (k *kernelMap) settle(key, to []byte, p piece) error {
	var unsettled []int
	for at := 0; at < p.size; at += p.unit {
		if start := p.offset + at; p.unit > 8 || isSection(k.spec) && start/8 != (start+p.unit-1)/8 {
			unsettled = append(unsettled, at)
		}
	}
	const effort, mostAttempts = 16 << 20, 1000
	for left := max(4, min(mostAttempts, effort/(k.cpus*k.valueSize))); len(unsettled) > 0; left-- {
		again, err := k.lookup(key)
		if err != nil || left == 0 {
			return cmp.Or(err, errUnsteady)
		}
		unsettled = slices.DeleteFunc(unsettled, func(at int) bool {
			now := again[p.offset+at:][:p.unit]
			same := bytes.HasPrefix(to[at:], now)
			copy(to[at:], now)
			return same
		})
	}
	return nil
}

var sectionKey = make([]byte, 4)

func (k *kernelMap) glance() ([]byte, error) { return k.lookup(sectionKey) }
func (k *kernelMap) set(all []byte) error    { return k.Put(sectionKey, all) }

func (k *kernelMap) read(to []byte, p piece) error {
	all, err := k.glance()
	if err != nil {
		return err
	}
	copy(to, all[p.offset:])
	return k.settle(sectionKey, to, p)
}

// rows is memory for a batch of keys or values, which the library takes as a slice of arrays.
type rows struct {
	bytes []byte
	size  int
}

func (r rows) first(n int) any {
	return reflect.SliceAt(reflect.ArrayOf(r.size, reflect.TypeFor[byte]()), unsafe.Pointer(&r.bytes[0]), n).Interface()
}

func (k *kernelMap) batch() (keys, values rows, count int) {
	const batchBytes, longestBucket = 1 << 20, 64
	count = min(int(k.spec.MaxEntries), max(longestBucket, batchBytes/(k.keySize+k.cpus*k.valueSize)))
	return rows{make([]byte, count*k.keySize), k.keySize}, rows{make([]byte, count*k.cpus*k.valueSize), k.valueSize}, count
}

// each gives every key with its values, in batches unless the kernel or a bucket does not allow that.
func (k *kernelMap) each(expect func(keys [][]byte), take func(key, values []byte)) {
	keys, values, count := k.batch()
	split := slices.Collect(slices.Chunk(keys.bytes, k.keySize))
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := k.BatchLookup(cursor, keys.first(count), values.first(count*k.cpus), nil)
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			break
		}
		for i, size := 0, k.cpus*k.valueSize; i < n; i++ {
			if i%store.Batch == 0 {
				expect(split[i:n])
			}
			take(split[i], values.bytes[i*size:][:size])
		}
		if err != nil {
			return
		}
	}
	for key, values := range k.All() {
		take(key, slices.Concat(values...))
	}
}

func (k *kernelMap) Copy(t *store.Table) (int, error) {
	k.passes++
	p := pass{Table: t, sparse: isArray(k.spec)}
	take := func(key, values []byte) {
		switch e, stored := t.Find(key), trimmed(values, k.valueSize); {
		case e != nil && bytes.Equal(e.Value(), stored):
			e.Note = k.passes
		case e != nil || len(stored) > 0 || !p.sparse:
			err := k.settle(key, values, piece{0, len(values), k.valueSize})
			if !p.take(e, key, trimmed(values, k.valueSize), k.passes, err) && e != nil {
				e.Note = k.passes
			}
		}
	}
	k.each(t.Expect, take)
	// Only a lookup shows that a key is gone. If there are more than fit, some went after they were seen.
	overfull := t.Len() > int(k.spec.MaxEntries)
	for e := range t.All() {
		if e.Note == k.passes && !overfull {
			continue
		}
		if values, err := k.lookup(e.Key()); err != nil {
			p.take(e, e.Key(), nil, 0, err)
		} else {
			take(e.Key(), values)
		}
	}
	return p.unsteady, p.err
}

func (k *kernelMap) Load(t *store.Table) (dropped int, _ error) {
	keys, values, count := k.batch()
	size, n := k.cpus*k.valueSize, 0
	flush := func() error {
		if _, err := k.BatchUpdate(keys.first(n), values.first(n*k.cpus), nil); err == nil {
			return nil
		}
		for i := range n {
			var value any = values.bytes[i*size:][:size]
			if k.PerCPU() {
				value = slices.Collect(slices.Chunk(values.bytes[i*size:][:size], k.valueSize))
			}
			if err := k.Put(keys.bytes[i*k.keySize:][:k.keySize], value); errors.Is(err, syscall.E2BIG) {
				dropped++
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	left := t.Len()
	for e := range t.All() {
		stored, err := fitted(e.Value(), k.valueSize, k.cpus)
		if err != nil {
			return 0, err
		}
		e.Note = 0
		copy(keys.bytes[n*k.keySize:], e.Key())
		row := values.bytes[n*size:][:size]
		clear(row[copy(row, stored):])
		if n, left = n+1, left-1; n == count || left == 0 {
			if err := flush(); err != nil {
				return 0, err
			}
			n = 0
		}
	}
	return dropped, nil
}
