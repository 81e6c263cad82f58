package capture

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// The kernel's ring is a page with the reader's position, a page with the writers', and the records. Each has a head
// of 8 bytes that starts with its length, and is padded to a multiple of 8.
const (
	recordHead    = unix.BPF_RINGBUF_HDR_SZ
	recordBusy    = unix.BPF_RINGBUF_BUSY_BIT
	recordDropped = unix.BPF_RINGBUF_DISCARD_BIT
)

// A ring reads a BPF ring buffer. Unlike cilium/ebpf's reader it maps the records once rather than twice, and waits in
// Go's poller: a thread that blocks in a system call keeps the runtime's monitor thread busy for a millisecond.
type ring struct {
	file               *os.File
	conn               syscall.RawConn
	own, shared        []byte // the two mappings
	consumed, produced *atomic.Uint64
	records            []byte
	joined             []byte // a record that lay across the end
	interrupted        atomic.Bool
}

func openRing(m *ebpf.Map) (_ *ring, err error) {
	fd, err := unix.FcntlInt(uintptr(m.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(fd, true)
	r, page := &ring{file: os.NewFile(uintptr(fd), "ring")}, os.Getpagesize()
	var errs [4]error
	r.conn, errs[0] = r.file.SyscallConn()
	errs[1] = r.file.SetReadDeadline(time.Time{}) // fails unless the poller took it
	r.own, errs[2] = unix.Mmap(fd, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	r.shared, errs[3] = unix.Mmap(fd, int64(page), page+int(m.MaxEntries()), unix.PROT_READ, unix.MAP_SHARED)
	if err = errors.Join(err, errors.Join(errs[:]...)); err != nil {
		r.close()
		return nil, err
	}
	r.consumed, r.produced = (*atomic.Uint64)(unsafe.Pointer(&r.own[0])), (*atomic.Uint64)(unsafe.Pointer(&r.shared[0]))
	r.records = r.shared[page:]
	return r, nil
}

func (r *ring) close() {
	r.file.Close()
	_, _ = unix.Munmap(r.own), unix.Munmap(r.shared) // either may be missing
}

// next returns the head of the first unread record, unless there is none or it is still being written.
func (r *ring) next() (head uint32, ok bool) {
	at := r.consumed.Load()
	if at == r.produced.Load() {
		return 0, false
	}
	head = atomic.LoadUint32((*uint32)(unsafe.Pointer(&r.records[at%uint64(len(r.records))])))
	return head, head&recordBusy == 0
}

// read passes on the records, each valid until take returns. A ring that never empties is left after one round.
func (r *ring) read(take func(record []byte)) {
	size := uint64(len(r.records))
	for first := r.consumed.Load(); r.consumed.Load()-first < size; {
		head, ok := r.next()
		if !ok {
			return
		}
		at, length := r.consumed.Load()+recordHead, uint64(head&^recordDropped)
		switch start := at % size; {
		case head&recordDropped != 0:
		case start+length <= size:
			take(r.records[start : start+length])
		default:
			r.joined = append(append(r.joined[:0], r.records[start:]...), r.records[:start+length-size]...)
			take(r.joined)
		}
		r.consumed.Store(at + (length+7)&^7)
	}
}

// wait returns after d, or once a program or interrupt has woken the reader.
func (r *ring) wait(d time.Duration) {
	_ = r.file.SetReadDeadline(time.Now().Add(d)) // it worked at the start
	woken := false
	_ = r.conn.Read(func(uintptr) bool { // its error is the deadline
		_, ready := r.next() // the poller has forgotten a wake-up that came before this call
		done := woken || ready || r.interrupted.Load()
		woken = true
		return done
	})
}

// interrupt ends this wait and all later ones. Any goroutine may call it.
func (r *ring) interrupt() {
	r.interrupted.Store(true)
	_ = r.file.SetReadDeadline(time.Unix(1, 0)) // the ring may be closed by now
}
