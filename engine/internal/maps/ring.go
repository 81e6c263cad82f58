package maps

import (
	"sync"
	"sync/atomic"
	"time"
)

// The offsets in struct ring of the helpers, and the parts of a record's header.
const (
	ringProduced, ringConsumed, ringLost, ringData = 0, line, 2 * line, 3 * line

	recordBusy, recordDiscarded, recordLength = 1 << 31, 1 << 30, 1<<30 - 1
)

// Patience is how long a record may stay unfinished before its writer is taken for dead.
const Patience = time.Second

// A Reader takes the records out of a ring.
type Reader struct {
	m       *Map
	skipped atomic.Uint64

	mu       sync.Mutex
	position uint64 // the ring has a copy, which is not trusted
	record   []byte
	stall    stall
}

// A stall is a wait for an unfinished record.
type stall struct {
	since   time.Time
	at, end uint64 // the record's position, and the end of what was reserved then
	expired bool   // in this call of Read, so other unfinished records before end are as old
}

// NewReader returns the one reader of a new ring.
func NewReader(m *Map) *Reader { return &Reader{m: m} }

func (r *Reader) word(at int) *atomic.Uint64 { return r.m.Arena.word(r.m.Start + at) }

// Lost returns the number of records that found no room, were never finished or were damaged.
func (r *Reader) Lost() uint64 { return r.word(ringLost).Load() + r.skipped.Load() }

// header returns the low half of the header at a position, if one was written there on this lap.
func (r *Reader) header(position uint64) (header uint32, at int, ok bool) {
	at = ringData + int(position)&r.m.Mask&^7
	word := r.word(at).Load()
	return uint32(word), at, word>>32 == stamp(position)
}

func stamp(position uint64) uint64 { return (position*0x9e3779b97f4a7c15 | 1<<63) >> 32 }

// Read calls each with the finished records that are there now, in order. A record is valid only during that call.
func (r *Reader) Read(now time.Time, each func(record []byte)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stall.expired = false
	end := r.word(ringProduced).Load()
	if end-r.position > uint64(r.m.Mask) || end%8 != 0 {
		r.skipped.Add(1)
		r.word(ringProduced).Store(r.position)
		end = r.position
	}
	for r.position != end {
		header, at, written := r.header(r.position)
		length := int(header & recordLength)
		footprint := uint64(roundUp(8+length, 8))
		if !written || header&recordBusy != 0 || footprint > end-r.position {
			if !r.giveUp(now, end) {
				break
			}
			continue
		}
		r.record = append(r.record[:0], r.m.Arena.Bytes[r.m.Start+at+8:][:length]...)
		r.position += footprint
		r.word(ringConsumed).Store(r.position)
		if header&recordDiscarded == 0 {
			each(r.record)
		}
	}
	r.word(ringConsumed).Store(r.position)
}

// giveUp passes over an unfinished record if it has been so for too long, and holds up others or has filled the ring.
func (r *Reader) giveUp(now time.Time, end uint64) bool {
	s := &r.stall
	if s.since.IsZero() || s.at != r.position && (!s.expired || int64(s.end-r.position) <= 0) {
		*s = stall{since: now, at: r.position, end: end}
	}
	if s.expired = now.Sub(s.since) >= Patience; !s.expired {
		return false
	}
	next := r.position + 8
	for ; next != end; next += 8 {
		if _, _, written := r.header(next); written {
			break
		}
	}
	if next == end && end-r.position <= uint64(r.m.Mask/2) {
		return false
	}
	r.skipped.Add(1)
	r.position = next
	return true
}
