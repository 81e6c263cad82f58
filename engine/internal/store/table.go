package store

import (
	"bytes"
	"hash/maphash"
	"iter"
)

// A Table is one map's keys and values, as they are on disk or will be after the next Commit.
type Table struct {
	Name       string
	KeySize    int
	Definition []byte // the caller's, and never changed

	pages []*[pageSize]Entry
	count int // of entries
	gone  int // those that are deleted, and stay until there are many
	// index is open addressing. A word is 0, or the high half of a key's hash and its entry's number from 1.
	index   []uint64
	changed []*Entry // since the last commit
	logged  bool     // its definition is on disk
	room    []byte   // for the data of entries that are being read from disk
	touched byte     // keeps Expect's loads from being optimised away
}

const pageSize = 512

// An Entry is valid until the next Commit.
type Entry struct {
	// Note is for the caller to remember where it saw the entry. It is not stored, and starts as 0.
	Note uint64

	data          []byte // the key, then the value
	keySize       uint16
	gone, changed bool
}

// Key returns the key, which the caller must not change.
func (e *Entry) Key() []byte { return e.data[:e.keySize] }

// Value returns the value, which the caller must not change.
func (e *Entry) Value() []byte { return e.data[e.keySize:] }

// Len returns the number of keys.
func (t *Table) Len() int { return t.count - t.gone }

func (t *Table) entry(number int) *Entry { return &t.pages[number/pageSize][number%pageSize] }

// All yields the entries. Meanwhile keys that are there may be set or deleted, and none added.
func (t *Table) All() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for number := range t.count {
			if e := t.entry(number); !e.gone && !yield(e) {
				return
			}
		}
	}
}

var seed = maphash.MakeSeed()

const numberBits = 1<<32 - 1

func tagOf(key []byte) uint64 { return maphash.Bytes(seed, key) &^ numberBits }

// probe returns the first word of the index, from a place on, that is free or has a tag.
func (t *Table) probe(at, tag uint64) (uint64, *Entry) {
	for ; ; at++ {
		if at &= uint64(len(t.index) - 1); t.index[at] == 0 {
			return at, nil
		} else if t.index[at]&^numberBits == tag {
			return at, t.entry(int(t.index[at]&numberBits) - 1)
		}
	}
}

// search returns a key's entry, even if it is gone, or else nil and the place in the index for it.
func (t *Table) search(key []byte) (e *Entry, at, tag uint64) {
	if len(t.index) <= t.count*3/2 {
		t.reindex(max(64, 2*len(t.index)))
	}
	tag = tagOf(key)
	for at, e = t.probe(tag>>32, tag); e != nil && !bytes.Equal(e.Key(), key); {
		at, e = t.probe(at+1, tag)
	}
	return e, at, tag
}

func (t *Table) reindex(size int) {
	old := t.index
	t.index = make([]uint64, size)
	for _, word := range old {
		for at := word >> 32; word != 0; at++ {
			if free := &t.index[at&uint64(size-1)]; *free == 0 {
				*free, word = word, 0
			}
		}
	}
}

// Batch is the most keys that Expect is of use for.
const Batch = 64

// Expect brings what is needed for some keys into the cache. Finding one takes three misses in a row, and here those
// of different keys overlap, which makes a large table several times faster.
func (t *Table) Expect(keys [][]byte) {
	if t.count == 0 {
		return
	}
	var tags [Batch]uint64
	var entries [Batch]*Entry
	var touched byte
	keys = keys[:min(len(keys), Batch)]
	for i, key := range keys {
		tags[i] = tagOf(key)
	}
	for _, tag := range tags[:len(keys)] {
		touched += byte(t.index[tag>>32&uint64(len(t.index)-1)])
	}
	found := entries[:0]
	for _, tag := range tags[:len(keys)] {
		if _, e := t.probe(tag>>32, tag); e != nil {
			found = append(found, e)
		}
	}
	for _, e := range found {
		touched += byte(e.keySize) + byte(e.Note)
	}
	for _, e := range found {
		touched += e.data[0] + e.data[len(e.data)-1]
	}
	t.touched = touched
}

// Find returns a key's entry, or nil.
func (t *Table) Find(key []byte) *Entry {
	if e, _, _ := t.search(key); e != nil && !e.gone {
		return e
	}
	return nil
}

// claim returns a key's entry, which has no data if it is new, and whether the key was absent.
func (t *Table) claim(key []byte) (_ *Entry, added bool) {
	e, at, tag := t.search(key)
	switch {
	case e == nil:
		if t.count%pageSize == 0 {
			t.pages = append(t.pages, new([pageSize]Entry))
		}
		e, t.count = t.entry(t.count), t.count+1
		e.keySize, t.index[at] = uint16(t.KeySize), tag|uint64(t.count)
	case e.gone:
		e.gone, e.Note, t.gone = false, 0, t.gone-1
	default:
		return e, false
	}
	return e, true
}

func (t *Table) fill(e *Entry, key, value []byte) {
	size := len(key) + len(value)
	switch {
	case size == len(e.data):
		copy(e.Value(), value)
		return
	case size <= len(t.room):
		e.data, t.room = t.room[:0:size], t.room[size:]
	default:
		e.data = make([]byte, 0, size)
	}
	e.data = append(append(e.data, key...), value...)
}

func (t *Table) touch(e *Entry) {
	if !e.changed {
		e.changed, t.changed = true, append(t.changed, e)
	}
}

// Put gives a key a copy of a value.
func (t *Table) Put(key, value []byte) *Entry {
	e, added := t.claim(key)
	if added {
		t.fill(e, key, value)
		t.touch(e)
	} else {
		t.Set(e, value)
	}
	return e
}

// Set is Put for a key that has been found.
func (t *Table) Set(e *Entry, value []byte) {
	if !bytes.Equal(e.Value(), value) {
		t.fill(e, e.Key(), value)
		t.touch(e)
	}
}

// Delete removes an entry, if it is not nil.
func (t *Table) Delete(e *Entry) {
	if e != nil && !e.gone {
		e.gone, t.gone = true, t.gone+1
		t.touch(e)
	}
}

// committed forgets the changes, and the deleted keys once they are the majority.
func (t *Table) committed() {
	for _, e := range t.changed {
		e.changed = false
	}
	if t.changed, t.room, t.logged = nil, nil, true; t.gone <= max(t.Len(), 8) {
		return
	}
	old := *t
	t.pages, t.index, t.count, t.gone = nil, nil, 0, 0
	for e := range old.All() {
		kept, _ := t.claim(e.Key())
		*kept = *e
	}
}
