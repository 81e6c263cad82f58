package kernel

import (
	"fmt"
	"io"
	"strconv"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/perf"
)

// perfBuffer is the size of a perf event array's ring for each CPU.
const perfBuffer = 256 << 10

func (m *Map) readPerfEvents() error {
	r, err := perf.NewReader(m.Map, perfBuffer)
	if err != nil {
		return err
	}
	var record perf.Record
	r.SetDeadline(past)
	m.owned, m.size = append(m.owned, r), perfBuffer*int(m.MaxEntries())
	m.next = func() ([]byte, bool) {
		for r.ReadInto(&record) == nil {
			if m.lost.Add(record.LostSamples); record.LostSamples == 0 {
				return record.RawSample, true
			}
		}
		return nil, false
	}
	return nil
}

func attachToPrints(program *ebpf.Program) (io.Closer, error) {
	return link.AttachRawTracepoint(link.RawTracepointOptions{Name: "bpf_trace_printk", Program: program})
}

func (s Site) attach(pid int, program *ebpf.Program, cookie uint64) (io.Closer, error) {
	// By its descriptor, since the target could change what its path names.
	file, err := link.OpenExecutable("/proc/self/fd/" + strconv.Itoa(int(s.File.Fd())))
	if err != nil {
		return nil, err
	}
	l, err := file.Uprobe("", program, &link.UprobeOptions{Address: s.Offset, PID: pid, Cookie: cookie, RefCtrOffset: s.Semaphore})
	if err != nil {
		return nil, fmt.Errorf("set a uprobe at offset %#x: %w", s.Offset, err)
	}
	return l, nil
}
