package kernel

import (
	"errors"
	"io"
	"iter"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
)

// past is a deadline that keeps a read from waiting.
var past = time.Unix(1, 0)

// A Map is a map in the kernel, which objects may share.
type Map struct {
	*ebpf.Map
	users atomic.Int32
	owned closers

	reading sync.Mutex
	next    func() (record []byte, ok bool) // nil unless it is a ring
	size    int                             // of the ring
	lost    atomic.Uint64
}

// newMap owns raw, even if it fails. A perf event array drops what is sent before it has a reader.
func newMap(raw *ebpf.Map) (m *Map, err error) {
	m = &Map{Map: raw, owned: closers{raw}}
	switch raw.Type() {
	case ebpf.RingBuf:
		var r *ringbuf.Reader
		if r, err = ringbuf.NewReader(raw); err != nil {
			break
		}
		var record ringbuf.Record
		r.SetDeadline(past)
		m.owned, m.size = append(m.owned, r), r.BufferSize()
		m.next = func() ([]byte, bool) {
			err := r.ReadInto(&record)
			return record.RawSample, err == nil
		}
	case ebpf.PerfEventArray:
		err = m.readPerfEvents()
	default:
	}
	if m.share(); err != nil {
		m.release()
		return nil, err
	}
	return m, nil
}

func (m *Map) share() *Map {
	m.users.Add(1)
	return m
}

func (m *Map) release() {
	if m.users.Add(-1) == 0 {
		_ = m.owned.Close() // nothing is lost if a descriptor does not close
	}
}

// closers are closed last first.
type closers []io.Closer

func (all closers) Close() (err error) {
	for i := len(all) - 1; i >= 0; i-- {
		err = errors.Join(err, all[i].Close())
	}
	return err
}

// Read calls each with the records that a ring holds, and at most as many more as fit in it.
func (m *Map) Read(each func(record []byte)) {
	const header = 8
	m.reading.Lock()
	defer m.reading.Unlock()
	for left := m.size; left > 0; {
		record, ok := m.next()
		if !ok {
			return
		}
		left -= header + len(record)
		each(record)
	}
}

// Lost counts the records that found a perf event array full. The kernel keeps no count for a ring buffer.
func (m *Map) Lost() uint64 { return m.lost.Load() }

// PerCPU reports whether a key has a value for each CPU.
func (m *Map) PerCPU() bool {
	return m.Type() == ebpf.PerCPUArray || m.Type() == ebpf.PerCPUHash || m.Type() == ebpf.LRUCPUHash
}

// CPUs returns how many values a key has.
func (m *Map) CPUs() int {
	if m.PerCPU() {
		return ebpf.MustPossibleCPU()
	}
	return 1
}

// Values returns a key's value, or its value on each CPU.
func (m *Map) Values(key []byte) ([][]byte, error) {
	values := make([][]byte, m.CPUs())
	if m.PerCPU() {
		return values, m.Lookup(key, values)
	}
	err := m.Lookup(key, &values[0])
	return values, err
}

// Set gives a key a value. In a per-CPU map that is the first CPU's, and the others become zeros.
func (m *Map) Set(key, value []byte) error {
	if m.PerCPU() {
		return m.Put(key, [][]byte{value})
	}
	return m.Put(key, value)
}

// All yields each key once, with its values, while programs go on changing them.
func (m *Map) All() iter.Seq2[[]byte, [][]byte] {
	return func(yield func([]byte, [][]byte) bool) {
		if m.next != nil {
			return
		}
		// The walk starts again whenever the key that it stands on is deleted.
		seen := map[string]bool{}
		var last any
		for range 4 * int(m.MaxEntries()) {
			key, err := m.NextKeyBytes(last)
			if err != nil || key == nil {
				return
			}
			if last = key; seen[string(key)] {
				continue
			}
			seen[string(key)] = true
			if values, err := m.Values(key); err == nil && !yield(key, values) || errors.Is(err, os.ErrClosed) {
				return
			}
		}
	}
}
