package maps

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A Sighting says where a hash map's key was, and the tag that its node's link had. The tag changes with every write
// to the link, so while it is the same the key has been there all along. 0 is none.
type Sighting uint64

// Sight returns one for an entry, if that is alive and has the key.
func (m *Map) Sight(entry int, key []byte) Sighting {
	node := m.Start + m.Nodes + entry*m.Stride
	s := Sighting(m.Arena.word(node).Load()&^(linkNumber|linkDead) | uint64(entry+1))
	if !bytes.Equal(m.Arena.Bytes[node+m.KeyAt:][:m.KeySize], key) || !m.Holds(s) {
		return 0
	}
	return s
}

// Entry returns the number of the entry.
func (s Sighting) Entry() int { return int(s&linkNumber) - 1 }

// Holds reports whether nothing has happened to the node since.
func (m *Map) Holds(s Sighting) bool {
	return s != 0 && m.Arena.word(m.Start+m.Nodes+s.Entry()*m.Stride).Load()&^linkNumber == uint64(s&^linkNumber)
}

// Tags returns the tag of each bucket's head, which changes whenever the bucket gains a key.
func (m *Map) Tags() []uint32 {
	tags := make([]uint32, m.Mask+1)
	for bucket := range tags {
		tags[bucket] = uint32(m.head(bucket).Load() >> 32)
	}
	return tags
}

// Arrivals calls take with the keys of the buckets whose tags have changed, a batch of buckets at a time, and updates
// their tags if it succeeds. It returns how many buckets changed too fast to be read.
func (m *Map) Arrivals(tags []uint32, batch int, take func(keys [][]byte) bool) (missed int) {
	type head struct {
		bucket int
		link   uint64
	}
	var heads []head
	var found []entry
	var keys [][]byte
	steps := m.steps()
	for bucket := 0; bucket < len(tags); {
		for heads = heads[:0]; bucket < len(tags) && len(heads) < batch; bucket++ {
			if link := m.head(bucket).Load(); uint32(link>>32) != tags[bucket] {
				heads = append(heads, head{bucket, link})
			}
		}
		for _, h := range heads { // so that their cache misses overlap
			if number := int(h.link & linkNumber); number >= 1 && number <= m.NodeCount {
				m.Arena.word(m.Start + m.Nodes + (number-1)*m.Stride).Load()
			}
		}
		keys = keys[:0]
		heads = slices.DeleteFunc(heads, func(h head) bool {
			var whole bool
			if found, whole = m.bucket(found, h.bucket, false, &steps); !whole || steps <= 0 {
				missed++
				return true
			}
			for _, e := range found {
				keys = append(keys, e.key)
			}
			return false
		})
		if take(keys) {
			for _, h := range heads {
				tags[h.bucket] = uint32(h.link >> 32)
			}
		}
	}
	return missed
}

// Steady fills to with the bytes at an offset, as they all were at one instant: that between two reads which agree.
// It gives up on memory that keeps changing.
func (a *Arena) Steady(to []byte, at int) bool {
	a.reread(to, at)
	if at/8 == (at+len(to)-1)/8 {
		return true
	}
	const effort = 1 << 18 // bytes
	for range max(4, effort/len(to)) {
		if a.reread(to, at) {
			return true
		}
	}
	return false
}

// reread copies a word at a time, and reports whether to had those bytes already.
func (a *Arena) reread(to []byte, at int) (same bool) {
	for same = true; len(to) > 0; {
		word := a.word(at &^ 7).Load()
		if at%8 == 0 && len(to) >= 8 {
			same = same && binary.LittleEndian.Uint64(to) == word
			binary.LittleEndian.PutUint64(to, word)
			to, at = to[8:], at+8
			continue
		}
		var b [8]byte
		binary.LittleEndian.PutUint64(b[:], word)
		part := b[at%8 : min(8, at%8+len(to))]
		same = same && bytes.HasPrefix(to, part)
		to, at = to[copy(to, part):], at+len(part)
	}
	return same
}

// UseSlots makes the first n slots count, as if each had been leased.
func (a *Arena) UseSlots(n int) {
	for range a.Slots { // each failure means that the number has grown
		if used := a.word(usedAt).Load(); used >= uint64(n) || a.word(usedAt).CompareAndSwap(used, uint64(n)) {
			return
		}
	}
}
