// Package jit names code that a runtime generates, from the perf map or the jitdump file in which it lists that code.
// The files are the target's: they are not trusted, they grow while they are read, and they reuse addresses.
package jit

import (
	"slices"
	"sort"
	"time"

	"xtop/recorder"
)

const (
	bucketBits = 11
	// keptPerBucket is the number of entries beyond which a bucket forgets those that have been replaced.
	keptPerBucket = 32
	maxPerBucket  = 512
	maxCodeSize   = 16 << 20

	entryBytes, bucketBytes, slotBytes, lineBytes = 160, 56, 16, 48
)

// An entry is one piece of code, from the time that it was made until another took any of its bytes.
type entry struct {
	start, end     uint64
	made, replaced recorder.Time // replaced is 0 while it lasts
	symbol         *recorder.Symbol
	lines          []line // by offset
	buckets        int    // that hold it
}

// A line is the place in the source of the code from an offset on.
type line struct {
	offset uint64
	symbol *recorder.Symbol
}

func (e *entry) bytes() int {
	return entryBytes + len(e.symbol.Name) + len(e.symbol.File) + lineBytes*len(e.lines)
}

func (e *entry) symbolAt(addr uint64) *recorder.Symbol {
	if i := sort.Search(len(e.lines), func(i int) bool { return e.lines[i].offset > addr-e.start }); i > 0 {
		return e.lines[i-1].symbol
	}
	return e.symbol
}

// A table finds the entry of an address at a time. Its zero value is empty.
type table struct {
	buckets map[uint64][]*entry // by address, oldest first
	bytes   int
	full    bool // an entry has been left out

	// For the Read that is under way:
	others int // the bytes of the other tables
	work   time.Duration
}

// charge counts the parsing of an entry's bytes.
func (t *table) charge(bytes int) { t.work += entryWork + time.Duration(bytes)*byteWork }

// tired reports that the Read is to end.
func (t *table) tired() bool { return t.work >= readWork }

func (t *table) add(e *entry) {
	if e.end <= e.start || e.end-e.start > maxCodeSize {
		return
	}
	if t.buckets == nil {
		t.buckets = map[uint64][]*entry{}
	}
	room, before := t.bytes < (maxBytes-t.others)/2, len(t.buckets)
	for key := e.start >> bucketBits; key <= (e.end-1)>>bucketBits; key++ {
		bucket := t.buckets[key]
		t.work += bucketWork + time.Duration(len(bucket))*slotWork
		for _, old := range bucket {
			if old.replaced == 0 && old.start < e.end && e.start < old.end {
				old.replaced = max(e.made, 1)
			}
		}
		if len(bucket) >= keptPerBucket || !room {
			bucket = slices.DeleteFunc(bucket, t.drop)
		}
		if room && len(bucket) < maxPerBucket {
			bucket = append(bucket, e)
			e.buckets++
		} else {
			t.full = true
		}
		if len(bucket) > 0 {
			t.buckets[key] = bucket
		} else {
			delete(t.buckets, key)
		}
	}
	t.bytes += bucketBytes * (len(t.buckets) - before)
	if e.buckets > 0 {
		t.bytes += e.bytes() + slotBytes*e.buckets
	}
}

// drop reports whether a bucket can let go of an entry, and if so gives back its bytes.
func (t *table) drop(e *entry) bool {
	if e.replaced == 0 {
		return false
	}
	t.bytes -= slotBytes
	if e.buckets--; e.buckets == 0 {
		t.bytes -= e.bytes()
	}
	return true
}

// find returns the code that was at addr at that time, or else the first that came after it, since a runtime may list
// code only once it runs.
func (t *table) find(addr uint64, at recorder.Time) (found *entry) {
	for _, e := range slices.Backward(t.buckets[addr>>bucketBits]) {
		switch {
		case addr < e.start || addr >= e.end:
		case e.made > at:
			found = e
		case e.replaced == 0 || e.replaced > at:
			return e
		default:
			return found
		}
	}
	return found
}
