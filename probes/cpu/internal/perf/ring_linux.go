package perf

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/recorder"
)

// A ring is an event's buffer, which the kernel writes and one goroutine reads.
type ring struct {
	fd      int
	mapping []byte
	control *unix.PerfEventMmapPage
	data    []byte
}

// mapRing takes over fd if it succeeds.
func mapRing(fd, size int, w *waiter) (*ring, error) {
	page := os.Getpagesize()
	mapping, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	if err := w.watch(fd); err != nil {
		_ = unix.Munmap(mapping)
		return nil, err
	}
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0]))
	return &ring{fd: fd, mapping: mapping, control: control, data: mapping[page:]}, nil
}

func (r *ring) close() {
	_ = unix.Munmap(r.mapping)
	_ = unix.Close(r.fd)
}

func (r *ring) empty() bool { return r.control.Data_tail == atomic.LoadUint64(&r.control.Data_head) }

// word reads at a position of the endless stream. Records are aligned, so a word never wraps.
func (r *ring) word(at uint64) uint64 {
	return binary.LittleEndian.Uint64(r.data[at&uint64(len(r.data)-1):])
}

// A pending record has been written and not yet taken.
type pending struct {
	time recorder.Time
	ring *ring
}

// appendPending lists the ring's records. Times never decrease, so that sorting keeps their order.
func (r *ring) appendPending(list []pending) []pending {
	var latest recorder.Time
	for at, head := r.control.Data_tail, atomic.LoadUint64(&r.control.Data_head); at < head; {
		header := r.word(at)
		size := max(header>>48, headerSize)
		timeAt := at + size - trailerSize + 8
		if uint32(header) == unix.PERF_RECORD_SAMPLE {
			timeAt = at + headerSize + 8
		}
		latest = max(latest, recorder.Time(r.word(timeAt)))
		list = append(list, pending{latest, r})
		at += size
	}
	return list
}

// take hands the next record to use, in place unless it wraps around, and then frees its space.
func (r *ring) take(scratch *[maxRecord]byte, use func(record []byte)) {
	tail := r.control.Data_tail
	size := max(r.word(tail)>>48, headerSize)
	record := r.data[tail&uint64(len(r.data)-1):]
	if uint64(len(record)) < size {
		n := copy(scratch[:], record)
		copy(scratch[n:size], r.data)
		record = scratch[:]
	}
	use(record[:size])
	atomic.StoreUint64(&r.control.Data_tail, tail+size)
}
