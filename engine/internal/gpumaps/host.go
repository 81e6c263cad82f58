package gpumaps

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Memory is the block, as the host copies to and from it. Kernels may be changing it, in any order, and the target is
// free to fill it with anything.
type Memory interface {
	io.ReaderAt
	io.WriterAt
}

// maxCopy is how many bytes of a hash map or a ring are copied at a time.
const maxCopy = 4 << 20

var le = binary.LittleEndian

func (m *Map) readSlots(memory Memory, first, count int64) ([]byte, error) {
	data := make([]byte, count*m.Stride)
	_, err := memory.ReadAt(data, m.Values()+first*m.Stride)
	return data, err
}

func (m *Map) slotsPerCopy() int64 { return max(maxCopy/m.Stride, 1) }

// Lost returns the header's field of that name.
func (m *Map) Lost(memory Memory) (uint64, error) {
	var word [8]byte
	_, err := memory.ReadAt(word[:], m.Offset+Lost)
	return le.Uint64(word[:]), err
}

// Entries calls visit with each key of an array or a hash map and its Copies values, which visit may keep.
func (m *Map) Entries(memory Memory, visit func(key []byte, values [][]byte)) error {
	step := max(m.slotsPerCopy()/m.Copies, 1) * m.Copies
	for first := int64(0); first < m.Slots; first += step {
		data, err := m.readSlots(memory, first, min(step, m.Slots-first))
		if err != nil {
			return err
		}
		index := uint32(first / m.Copies)
		for entry := range slices.Chunk(data, int(m.Copies*m.Stride)) {
			if m.Kind != Hash {
				visit(le.AppendUint32(nil, index), m.split(entry))
			} else if le.Uint64(entry[8*m.KeyWords:]) != 0 {
				m.visitSlot(entry, visit)
			}
			index++
		}
	}
	return nil
}

func (m *Map) split(entry []byte) [][]byte {
	values := make([][]byte, 0, m.Copies)
	for slot := range slices.Chunk(entry, int(m.Stride)) {
		values = append(values, slot[:m.ValueSize:m.ValueSize])
	}
	return values
}

func (m *Map) visitSlot(slot []byte, visit func(key []byte, values [][]byte)) {
	var key []byte
	for word := range slices.Chunk(slot[:8*m.KeyWords], 8) {
		if le.Uint64(word)&KeyMark == 0 {
			return // the key was copied before the entry was made
		}
		key = append(key, word[:4]...)
	}
	visit(key[:m.KeySize], [][]byte{slot[8*m.KeyWords+8:][:m.ValueSize]})
}

// Put sets an entry of an array, in all its copies, or of a hash map that no program on the device changes.
// A nil value deletes from a hash map.
func (m *Map) Put(memory Memory, key, value []byte) error {
	if len(key) != int(m.KeySize) || len(value) != int(m.ValueSize) && (value != nil || m.Kind != Hash) || m.Kind == Ring {
		return fmt.Errorf("the map %s does not take keys of %d bytes with values of %d", m.Name, len(key), len(value))
	}
	if m.Kind == Hash {
		return m.putHashed(memory, key, value)
	}
	index := le.Uint32(key)
	if index >= m.MaxEntries {
		return fmt.Errorf("the map %s has no key %d", m.Name, index)
	}
	slot := append(slices.Clip(value), make([]byte, int(m.Stride)-len(value))...)
	_, err := memory.WriteAt(bytes.Repeat(slot, int(m.Copies)), m.Values()+int64(index)*m.Copies*m.Stride)
	return err
}

func (m *Map) putHashed(memory Memory, key, value []byte) error {
	var words []byte
	var h uint32
	for part := range slices.Chunk(key, 4) {
		word := le.Uint32(append(slices.Clip(part), 0, 0, 0))
		words = le.AppendUint64(words, KeyMark|uint64(word))
		h = mix((h ^ word) * HashA)
	}
	h = mix(h * HashB)
	for probe := range min(m.Slots, MaxProbes) {
		index := (int64(h) + probe) & (m.Slots - 1)
		slot, err := m.readSlots(memory, index, 1)
		if err != nil {
			return err
		}
		if le.Uint64(slot) != 0 && !bytes.HasPrefix(slot, words) {
			continue
		}
		at := m.Values() + index*m.Stride
		live := at + int64(len(words))
		if value == nil {
			_, err = memory.WriteAt(make([]byte, 8), live)
			return err
		}
		// The entry appears last, once it is whole.
		_, errKey := memory.WriteAt(words, at)
		_, errValue := memory.WriteAt(value, live+8)
		_, err = memory.WriteAt(le.AppendUint64(nil, 1), live)
		return errors.Join(errKey, errValue, err)
	}
	return fmt.Errorf("the map %s is full", m.Name)
}

func mix(h uint32) uint32 { return h ^ h>>HashShift }

// A Reader drains a ring. There is one for each.
type Reader struct {
	*Map
	tail uint32
}

// Read passes on the records that were finished when it began, in order, and frees their slots.
func (r *Reader) Read(memory Memory, deliver func(record []byte)) error {
	var word [4]byte
	if _, err := memory.ReadAt(word[:], r.Offset+Head); err != nil {
		return err
	}
	for left := min(int64(le.Uint32(word[:])-r.tail), r.Slots); left > 0; {
		first := int64(r.tail) & (r.Slots - 1)
		data, err := r.readSlots(memory, first, min(left, r.Slots-first, r.slotsPerCopy()))
		finished := r.finished(data)
		if err != nil || finished == 0 {
			return err
		}
		// A copy may take a record before it is written and its header after, so only a later one is whole.
		if data, err = r.readSlots(memory, first, finished); err != nil {
			return err
		}
		for slot := range slices.Chunk(data, int(r.Stride)) {
			if header := le.Uint32(slot); header&Discarded == 0 {
				deliver(slot[8:][:min(int64(header), r.Stride-8)])
			}
		}
		r.tail, left = r.tail+uint32(finished), left-finished
		if _, err := memory.WriteAt(le.AppendUint32(nil, r.tail), r.Offset+Tail); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) finished(slots []byte) (count int64) {
	for slot := range slices.Chunk(slots, int(r.Stride)) {
		if le.Uint32(slot)&Busy != 0 || le.Uint32(slot[4:]) != r.tail+uint32(count)+1 {
			break
		}
		count++
	}
	return count
}
