package perfevent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// A Ring is an event's buffer, which the kernel writes and one goroutine reads.
type Ring struct {
	FD      int
	mapping []byte
	control *unix.PerfEventMmapPage
	data    []byte
}

// MapRing takes over fd, and closes it if it fails.
func MapRing(fd, size int) (*Ring, error) {
	page := os.Getpagesize()
	mapping, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0]))
	return &Ring{FD: fd, mapping: mapping, control: control, data: mapping[page:]}, nil
}

// IsMemoryLimit reports whether a smaller ring might not have got that error.
func IsMemoryLimit(err error) bool { return errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOMEM) }

// NoLockedMemory explains why not even the smallest ring can be mapped.
func NoLockedMemory(err error) error {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	return fault.New("Raise ulimit -l, or end your other profilers",
		"no locked memory is left for sample buffers (ulimit -l is %d, perf_event_mlock_kb is %s): %w",
		limit.Cur>>10, collect.Setting("perf_event_mlock_kb"), err)
}

// CPURings maps a ring for each CPU, from size down to least as the limit on locked memory demands, and returns the
// size that they got. They belong to idle events on xtop itself, so they outlive any thread of the target, p.
func CPURings(cpus []int, size, least int, p *target.Process) (map[int]*Ring, int, error) {
	idle := Timer(0)
	idle.Config = unix.PERF_COUNT_SW_DUMMY
	idle.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	rings := map[int]*Ring{}
	for len(rings) < len(cpus) {
		cpu := cpus[len(rings)]
		fd, err := Open(idle, os.Getpid(), cpu)
		if err != nil {
			CloseRings(rings)
			return rings, size, Explain(err, p)
		}
		r, err := MapRing(fd, size)
		if err == nil {
			rings[cpu] = r
			continue
		}
		if CloseRings(rings); !IsMemoryLimit(err) {
			return rings, size, fmt.Errorf("map a sample buffer: %w", err)
		}
		if size <= least {
			return rings, size, NoLockedMemory(err)
		}
		size /= 2
	}
	return rings, size, nil
}

// CloseRings closes them, and empties the map.
func CloseRings(rings map[int]*Ring) {
	for _, r := range rings {
		r.Close()
	}
	clear(rings)
}

// Feed opens an event of a thread on the ring's CPU that writes to the ring, and returns it with the id of its samples.
func (r *Ring) Feed(attr unix.PerfEventAttr, tid, cpu int) (fd int, id uint64, err error) {
	if fd, err = Open(attr, tid, cpu); err != nil {
		return -1, 0, err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&id))); errno != 0 {
		err = errno
	} else {
		err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, r.FD)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, 0, err
	}
	return fd, id, nil
}

// Close ends the ring's event too.
func (r *Ring) Close() {
	_ = unix.Munmap(r.mapping)
	_ = unix.Close(r.FD)
}

// Empty reports whether there is no record to take.
func (r *Ring) Empty() bool { return r.control.Data_tail == atomic.LoadUint64(&r.control.Data_head) }

// word reads at a position of the endless stream. Records are aligned, so a word never wraps.
func (r *Ring) word(at uint64) uint64 {
	return binary.LittleEndian.Uint64(r.data[at&uint64(len(r.data)-1):])
}

// A pending record has been written and not yet taken.
type pending struct {
	time recorder.Time
	ring *Ring
}

// appendPending lists the ring's records. Times never decrease, so that sorting keeps their order.
func (r *Ring) appendPending(list []pending) []pending {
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
func (r *Ring) take(scratch *[MaxRecord]byte, use func(record []byte)) {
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
