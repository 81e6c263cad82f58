package store

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
)

// A Table is one map's keys and values, as they are on disk or will be after the next Commit.
type Table struct {
	Name       string
	KeySize    int
	Definition []byte // the caller's, and never changed

	entries []Entry
	// index is open addressing over entries. A word is 0, or the high half of a key's hash and its entry's number from 1.
	index   []uint64
	gone    int     // entries that are deleted, and stay until there are many
	changed []int32 // since the last commit
	logged  bool    // its definition is on disk
}

// An Entry is valid until the next Put to its table, or the next Commit.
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
func (t *Table) Len() int { return len(t.entries) - t.gone }

// All yields the entries. Meanwhile keys that are there may be set or deleted, and none added.
func (t *Table) All() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for i := range t.entries {
			if e := &t.entries[i]; !e.gone && !yield(e) {
				return
			}
		}
	}
}

var seed = maphash.MakeSeed()

const numberBits = 1<<32 - 1

// search returns the word of the index that has a key or is free for it, the key's part of that word, and its entry or -1.
func (t *Table) search(key []byte) (word *uint64, tag uint64, number int) {
	if len(t.index) <= len(t.entries)*3/2 {
		t.reindex(max(64, 2*len(t.index)))
	}
	tag = maphash.Bytes(seed, key) &^ numberBits
	for at := tag >> 32; ; at++ {
		word = &t.index[at&uint64(len(t.index)-1)]
		if number = int(*word&numberBits) - 1; number < 0 || *word&^numberBits == tag && bytes.Equal(t.entries[number].Key(), key) {
			return word, tag, number
		}
	}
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

// Find returns a key's entry, or nil.
func (t *Table) Find(key []byte) *Entry {
	if _, _, number := t.search(key); number >= 0 && !t.entries[number].gone {
		return &t.entries[number]
	}
	return nil
}

// claim returns the number of a key's entry, which is gone and has no data if it is new.
func (t *Table) claim(key []byte) int {
	word, tag, number := t.search(key)
	if number < 0 {
		if len(t.entries) == cap(t.entries) { // append would copy a large table five times as often
			t.entries = slices.Grow(t.entries, len(t.entries))
		}
		number, t.entries = len(t.entries), append(t.entries, Entry{keySize: uint16(t.KeySize), gone: true})
		*word = tag | uint64(number+1)
		t.gone++
	}
	return number
}

func (t *Table) set(key, value []byte) (number int) {
	number = t.claim(key)
	e := &t.entries[number]
	if len(e.data) == len(key)+len(value) {
		copy(e.Value(), value)
	} else {
		e.data = append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
	}
	if e.gone {
		e.gone, e.Note = false, 0
		t.gone--
	}
	return number
}

func (t *Table) remove(key []byte) (number int, was bool) {
	if _, _, number = t.search(key); number < 0 || t.entries[number].gone {
		return 0, false
	}
	t.entries[number].gone = true
	t.gone++
	return number, true
}

func (t *Table) touch(number int) {
	if e := &t.entries[number]; !e.changed {
		e.changed, t.changed = true, append(t.changed, int32(number))
	}
}

// Put gives a key a copy of a value.
func (t *Table) Put(key, value []byte) *Entry {
	if e := t.Find(key); e != nil && bytes.Equal(e.Value(), value) {
		return e
	}
	number := t.set(key, value)
	t.touch(number)
	return &t.entries[number]
}

// Delete removes a key, if it is there.
func (t *Table) Delete(key []byte) {
	if number, was := t.remove(key); was {
		t.touch(number)
	}
}

// committed forgets the changes, and the deleted keys once they are the majority.
func (t *Table) committed() {
	for _, number := range t.changed {
		t.entries[number].changed = false
	}
	if t.changed, t.logged = t.changed[:0], true; t.gone <= t.Len() {
		return
	}
	old := t.entries
	t.entries, t.index, t.gone = nil, nil, 0
	for _, e := range old {
		if !e.gone {
			number := t.claim(e.Key())
			t.entries[number] = e
			t.gone--
		}
	}
}
