package counters

import (
	"encoding/binary"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/probes/internal/perfevent"
)

// What is counted, in the order of a group's members.
const (
	cycles = iota
	instructions
	misses
	members
)

type event struct {
	kind   uint32
	config uint64
}

// A source is the events to count, and how.
type source struct {
	events   [members]event
	userOnly bool
}

var hardware = [members]event{
	{unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_CPU_CYCLES},
	{unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_INSTRUCTIONS},
	{unix.PERF_TYPE_HARDWARE, unix.PERF_COUNT_HW_CACHE_MISSES},
}

// A group counts for one thread. Its members are on the processor together, so their ratios hold when others share it.
type group []*os.File

// open leaves out the misses if the processor does not count them.
func (s source) open(tid int) (g group, err error) {
	for i, e := range s.events {
		attr := unix.PerfEventAttr{Type: e.kind, Config: e.config, Read_format: unix.PERF_FORMAT_GROUP, Bits: unix.PerfBitExcludeHv}
		attr.Size = uint32(unsafe.Sizeof(attr))
		if s.userOnly {
			attr.Bits |= unix.PerfBitExcludeKernel
		}
		var fd int
		if i == 0 {
			attr.Bits |= unix.PerfBitDisabled
			fd, err = perfevent.Open(attr, tid, -1)
		} else {
			fd, err = unix.PerfEventOpen(&attr, tid, -1, int(g[0].Fd()), unix.PERF_FLAG_FD_CLOEXEC)
		}
		if err == nil {
			g = append(g, os.NewFile(uintptr(fd), "counter"))
		} else if i != misses {
			g.close()
			return nil, err
		}
	}
	if err := unix.IoctlSetInt(int(g[0].Fd()), unix.PERF_EVENT_IOC_ENABLE, 0); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// read returns a count for each member.
func (g group) read() ([]uint64, error) {
	counts := make([]uint64, 1+len(g)) // after their number
	buffer := make([]byte, 8*len(counts))
	n, err := unix.Read(int(g[0].Fd()), buffer)
	_, short := binary.Decode(buffer[:max(n, 0)], binary.NativeEndian, counts)
	return counts[1:], errors.Join(err, short)
}

func (g group) close() {
	for _, f := range g {
		f.Close()
	}
}
