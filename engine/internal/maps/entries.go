package maps

import (
	"encoding/binary"
	"iter"
	"slices"
	"sync/atomic"
	"unsafe"
)

// A Map is a layout in its arena. An entry has a number: its index, or for a hash map that of its node less 1.
type Map struct {
	Layout
	Arena *Arena
}

// Bytes returns all of the map's memory.
func (m *Map) Bytes() []byte { return m.Arena.Bytes[m.Start:][:m.Size] }

// UsedSlots returns how many values an entry has.
func (m *Map) UsedSlots() int {
	if m.SlotStride == 0 {
		return 1
	}
	return m.Arena.UsedSlots()
}

// Offset returns where in the arena an entry's value for a slot is.
func (m *Map) Offset(entry, slot int) int {
	at := m.Nodes + entry*m.Stride + m.ValueAt
	switch {
	case m.Kind == Stacks:
		at += 8
	case m.Kind == Hash && m.SlotStride != 0:
		at = m.SlotValues + entry*roundUp(m.ValueSize, 8)
	}
	return m.Start + at + slot*m.SlotStride
}

// Place returns the memory of that value.
func (m *Map) Place(entry, slot int) []byte {
	return m.Arena.Bytes[m.Offset(entry, slot):][:m.ValueSize]
}

// Places returns the memory of an entry's value: one piece, or one for each slot in use.
func (m *Map) Places(entry int) [][]byte {
	places := make([][]byte, m.UsedSlots())
	for slot := range places {
		places[slot] = m.Place(entry, slot)
	}
	return places
}

// Values returns a copy of an entry's values, in which no aligned word is torn.
func (m *Map) Values(entry int) [][]byte {
	values := m.Places(entry)
	all := make([]byte, 0, len(values)*roundUp(m.ValueSize, 8))
	for i, place := range values {
		start := len(all)
		all = appendWords(all, place)
		values[i] = slices.Clip(all[start:][:m.ValueSize])
	}
	return values
}

// Has reports whether an array or a map of stacks has something at an index.
func (m *Map) Has(index int) bool {
	switch m.Kind {
	case Stacks:
		return index <= m.Mask && m.Arena.word(m.Start+index*m.Stride).Load()&1 != 0
	case Programs:
		return index < m.MaxEntries && m.Arena.word(m.Start+index*m.Stride).Load() != 0
	}
	return index < m.MaxEntries
}

// Remove empties an index of a map of programs or stacks.
func (m *Map) Remove(index int) { m.Arena.word(m.Start + index*m.Stride).Store(0) }

// All yields copies of the keys and values. An entry that is there from start to end comes exactly once, unless its
// bucket changes during each of many attempts to read it.
func (m *Map) All() iter.Seq2[[]byte, [][]byte] {
	return func(yield func([]byte, [][]byte) bool) {
		if m.Kind == Hash {
			m.walk(yield)
			return
		}
		for index := range max(m.MaxEntries, m.Mask+1) {
			if m.Has(index) && !yield(binary.LittleEndian.AppendUint32(nil, uint32(index)), m.Values(index)) {
				return
			}
		}
	}
}

// The parts of a link in a hash map.
const linkNumber, linkDead = 1<<31 - 1, 1 << 31

type entry struct {
	key    []byte
	values [][]byte
}

func (m *Map) head(bucket int) *atomic.Uint64 { return m.Arena.word(m.Start + m.Buckets + 8*bucket) }

// steps bounds the work on a damaged map. A sound one has each node in one bucket, so this leaves room for retries.
func (m *Map) steps() int { return 4*m.NodeCount + 1<<12 }

func (m *Map) walk(yield func([]byte, [][]byte) bool) {
	steps := m.steps()
	var found []entry
	for bucket := 0; bucket <= m.Mask && steps > 0; bucket++ {
		found, _ = m.bucket(found, bucket, true, &steps)
		for _, e := range found {
			if !yield(e.key, e.values) {
				return
			}
		}
	}
}

// bucket tries readBucket again while the list changes.
func (m *Map) bucket(found []entry, bucket int, withValues bool, steps *int) (_ []entry, whole bool) {
	const attempts = 64
	for left := attempts; left > 0 && !whole; left-- {
		found, whole = m.readBucket(found[:0], bucket, withValues, steps)
	}
	return found, whole
}

// readBucket appends a bucket's entries, and reports whether it got to the end. What it read of a node holds if the last
// link from a live node is unchanged, since a dead node is not used again before that link has passed over it.
func (m *Map) readBucket(found []entry, bucket int, withValues bool, steps *int) (_ []entry, whole bool) {
	anchor := m.head(bucket)
	held := anchor.Load()
	for link := held; *steps > 0; *steps-- {
		number := int(link & linkNumber)
		if number < 1 || number > m.NodeCount {
			break
		}
		node := m.Start + m.Nodes + (number-1)*m.Stride
		link = m.Arena.word(node).Load()
		e := entry{key: m.keyOf(node)}
		if withValues {
			e.values = m.Values(number - 1)
		}
		if anchor.Load() != held {
			return found, false
		}
		if link&linkDead == 0 {
			found, anchor, held = append(found, e), m.Arena.word(node), link
		}
	}
	return found, true
}

// Read returns the values of a hash map's entry, if it was alive and had the key for as long as they were being copied.
func (m *Map) Read(entry int, key []byte) (values [][]byte, ok bool) {
	node := m.Start + m.Nodes + entry*m.Stride
	link := m.Arena.word(node).Load()
	ok = link&linkDead == 0 && slices.Equal(m.keyOf(node), key)
	return m.Values(entry), ok && m.Arena.word(node).Load() == link
}

func (m *Map) keyOf(node int) []byte {
	return appendWords(nil, m.Arena.Bytes[node+m.KeyAt:][:m.KeySize])[:m.KeySize]
}

// appendWords appends aligned memory of the arena a word at a time, so up to 7 bytes more than b has.
func appendWords(to, b []byte) []byte {
	for at := 0; at < len(b); at += 8 {
		to = binary.LittleEndian.AppendUint64(to, atomic.LoadUint64((*uint64)(unsafe.Pointer(&b[at]))))
	}
	return to
}
