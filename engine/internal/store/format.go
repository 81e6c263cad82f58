package store

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// docs/persistence.md has the format. Numbers are little-endian.
const (
	magic   = "xtopmaps"
	version = 1

	headerSize       = 32 // magic, version 4, generation 8, length of the log before 8, checksum 4
	recordHeaderSize = 20 // length 4, length of the file that was on disk 8, checksums of the payload and of these 4 each

	maxKey = 1<<16 - 1
)

// The first byte of a record's payload.
const (
	kindDefinition = 1 + iota // name, key size, the rest
	kindEntries               // name, then each key, 0 or its value's length plus 1, and the value
	kindEnd                   // of a snapshot
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func header(generation uint64, previous int64) []byte {
	b := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte(magic), version), generation), uint64(previous))
	return le.AppendUint32(b, checksum(b))
}

// seal is the checksum of a record's header. It covers the record's place, so that a stale block of the disk is none.
func seal(header []byte, generation uint64, offset int64) uint32 {
	return checksum(append(le.AppendUint64(le.AppendUint64(make([]byte, 0, 32), generation), uint64(offset)), header[:16]...))
}

// A writer appends records to a file. It keeps the first error.
type writer struct {
	file            file
	generation      uint64
	offset, durable int64
	record          []byte
	err             error
}

func (w *writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.file.WriteAt(b, w.offset)
		w.offset += int64(len(b))
	}
}

func (w *writer) begin(kind byte, name string) {
	w.record = append(append(w.record[:0], make([]byte, recordHeaderSize)...), kind)
	w.record = append(binary.AppendUvarint(w.record, uint64(len(name))), name...)
}

func (w *writer) end() {
	payload := w.record[recordHeaderSize:]
	le.PutUint32(w.record, uint32(len(payload)))
	le.PutUint64(w.record[4:], uint64(w.durable))
	le.PutUint32(w.record[12:], checksum(payload))
	le.PutUint32(w.record[16:], seal(w.record, w.generation, w.offset))
	w.write(w.record)
	w.record = w.record[:0]
}

func (w *writer) define(t *Table) {
	w.begin(kindDefinition, t.Name)
	w.record = append(binary.AppendUvarint(w.record, uint64(t.KeySize)), t.Definition...)
	w.end()
}

// entry adds to the table's open record, which flush ends.
func (w *writer) entry(t *Table, e *Entry, recordSize int) {
	if len(w.record) == 0 {
		w.begin(kindEntries, t.Name)
	}
	if w.record = append(w.record, e.Key()...); e.gone {
		w.record = append(w.record, 0)
	} else {
		w.record = append(binary.AppendUvarint(w.record, uint64(len(e.Value())+1)), e.Value()...)
	}
	if len(w.record) >= recordSize {
		w.end()
	}
}

func (w *writer) flush() {
	if len(w.record) > 0 {
		w.end()
	}
}

// A reading is what was found in a file.
type reading struct {
	size     int64
	sound    int64 // the bytes before the first that is not part of a whole record; 0 without a header
	previous int64
	ended    bool // as a snapshot does
	// damaged means that what follows the sound part was on disk once, and so was not just being written at a crash.
	damaged bool
}

type newerError uint32

func (e newerError) Error() string {
	return fmt.Sprintf("its format has version %d, and this xtop reads %d", uint32(e), version)
}

// read applies a file's records to the tables, as far as they are sound.
func (s *Store) read(f file, generation uint64) (r reading, err error) {
	if r.size, err = f.Size(); err != nil || r.size < headerSize {
		return r, err
	}
	in, h := bufio.NewReaderSize(io.NewSectionReader(f, 0, r.size), 64<<10), make([]byte, headerSize)
	if _, err := io.ReadFull(in, h); err != nil {
		return r, err
	}
	sealed := string(h[:8]) == magic && le.Uint32(h[28:]) == checksum(h[:28])
	if sealed && le.Uint32(h[8:]) != version {
		return r, newerError(le.Uint32(h[8:]))
	} else if !sealed || le.Uint64(h[12:]) != generation {
		r.damaged = r.size > headerSize // nothing is appended before the header is on disk
		return r, nil
	}
	r.sound, r.previous = headerSize, int64(le.Uint64(h[20:]))
	var payload []byte
	for h = h[:recordHeaderSize]; r.size-r.sound >= recordHeaderSize; r.sound += recordHeaderSize + int64(len(payload)) {
		if _, err := io.ReadFull(in, h); err != nil {
			return r, err
		}
		length := int64(le.Uint32(h))
		if le.Uint32(h[16:]) != seal(h, generation, r.sound) || length > r.size-r.sound-recordHeaderSize {
			break
		}
		payload = slices.Grow(payload[:0], int(length))[:length]
		if _, err := io.ReadFull(in, payload); err != nil {
			return r, err
		}
		if le.Uint32(h[12:]) != checksum(payload) {
			break
		}
		if r.damaged = !s.apply(payload); r.damaged {
			return r, nil
		}
		r.ended = payload[0] == kindEnd
	}
	r.damaged, err = vouchedFor(f, generation, r.sound, r.size)
	return r, err
}

// vouchedFor reports whether a later record says that the byte at an offset was on disk before it.
func vouchedFor(f file, generation uint64, offset, size int64) (bool, error) {
	const step = 64 << 10
	block := make([]byte, min(step+recordHeaderSize, size-offset))
	for start := offset; start < size; start += step {
		n, err := f.ReadAt(block, start)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		for i := range min(step, n-recordHeaderSize+1) {
			h, at := block[i:], start+int64(i)
			if durable := int64(le.Uint64(h[4:])); durable > offset && durable <= at && le.Uint32(h[16:]) == seal(h, generation, at) {
				return true, nil
			}
		}
	}
	return false, nil
}

// counted splits off a number, and as many bytes as it says, less bias.
func counted(b []byte, bias uint64) (count uint64, part, rest []byte, ok bool) {
	count, n := binary.Uvarint(b)
	length := max(count, bias) - bias
	if n <= 0 || length > uint64(len(b)-n) {
		return 0, nil, nil, false
	}
	return count, b[n:][:length], b[n:][length:], true
}

// apply reports whether a record makes sense.
func (s *Store) apply(payload []byte) bool {
	if len(payload) == 0 {
		return false
	}
	_, name, rest, ok := counted(payload[1:], 0)
	switch t := s.Table(string(name)); {
	case !ok:
		return false
	case payload[0] == kindDefinition:
		keySize, n := binary.Uvarint(rest)
		if n <= 0 || keySize == 0 || keySize > maxKey {
			return false
		} else if t != nil { // it was written again after a failure
			return t.KeySize == int(keySize)
		}
		s.Define(string(name), int(keySize), slices.Clone(rest[n:]))
		return true
	case payload[0] == kindEntries && t != nil:
		return t.apply(rest)
	}
	return payload[0] == kindEnd
}

func (t *Table) apply(entries []byte) bool {
	var keys, values [][]byte // a value is nil for a deletion
	for len(entries) > t.KeySize {
		for keys, values = keys[:0], values[:0]; len(entries) > t.KeySize && len(keys) < Batch; {
			count, value, rest, ok := counted(entries[t.KeySize:], 1)
			if !ok {
				return false
			} else if count == 0 {
				value = nil
			}
			keys, values, entries = append(keys, entries[:t.KeySize]), append(values, value), rest
		}
		const slab = 16 << 10
		if len(t.room) < slab/8 {
			t.room = make([]byte, slab)
		}
		t.Expect(keys)
		for i, key := range keys {
			if values[i] == nil {
				t.Delete(t.Find(key))
			} else {
				e, _ := t.claim(key)
				t.fill(e, key, values[i])
			}
		}
	}
	return len(entries) == 0
}
