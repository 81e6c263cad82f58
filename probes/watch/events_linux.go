package watch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/perfevent"
	"xtop/recorder"
)

const (
	largestRing, smallestRing, allRings = 8 << 20, 64 << 10, 64 << 20
	// Most stacks fit the first size of record. The larger takes over once one does not.
	usualRecord  = 16 << 10
	attachRounds = 3
	removeOnExec = 1 << 36 // of an event's bits, from Linux 5.13
)

// userEvent describes an event that the target's owner may open.
func userEvent() unix.PerfEventAttr {
	attr := perfevent.Timer(0)
	attr.Bits = unix.PerfBitUseClockID | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitExcludeCallchainKernel
	return attr
}

func breakpoint(at piece, how access) unix.PerfEventAttr {
	attr := userEvent()
	attr.Type, attr.Config, attr.Sample = unix.PERF_TYPE_BREAKPOINT, 0, 1
	attr.Bp_type, attr.Ext1, attr.Ext2 = uint32(cmp.Or(how, writes)), at.addr, at.size
	return attr
}

func hitEvent(at piece, how access, recordSize int) unix.PerfEventAttr {
	attr := perfevent.WithStacks(breakpoint(at, how), recordSize)
	attr.Bits &^= perfevent.News
	return attr
}

// newsEvent tells of forks, execs and code. A watchpoint could too, but not while it is out.
func newsEvent() unix.PerfEventAttr {
	attr := perfevent.WithStacks(userEvent(), usualRecord)
	attr.Config = unix.PERF_COUNT_SW_DUMMY
	return attr
}

func openRings(p *target.Process) (map[int]*perfevent.Ring, int, error) {
	cpus, err := perfevent.OnlineCPUs()
	if err != nil {
		return nil, 0, err
	}
	room, size := uint64(allRings), largestRing
	if limit := (unix.Rlimit{}); os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		room = min(room, limit.Cur/2) // CPU sampling needs the rest
	}
	for size > smallestRing && uint64(size*len(cpus)) > room {
		size /= 2
	}
	return perfevent.CPURings(cpus, size, smallestRing, p)
}

// A group is the events of one kind on a process's threads. Threads and processes that they start inherit them, and
// all go when their descriptors are closed, as they are when xtop dies.
type group struct {
	fds   []int
	ids   []uint64
	addr  uint64
	since recorder.Time // when it was complete
}

// openGroup starts again when a thread has begun meanwhile, since there is no telling whether that has inherited.
func openGroup(rings map[int]*perfevent.Ring, p *target.Process, attrs ...unix.PerfEventAttr) (*group, error) {
	for round := 1; ; round++ {
		tids, err := p.Threads()
		if err != nil {
			return nil, err
		}
		g := &group{}
		for _, tid := range tids {
			if err := g.add(rings, tid, attrs); err != nil && !errors.Is(err, unix.ESRCH) {
				g.close()
				return nil, err
			}
		}
		g.since = recorder.Now()
		later, _ := p.Threads()
		if round == attachRounds || !slices.ContainsFunc(later, func(tid int) bool { return !slices.Contains(tids, tid) }) {
			return g, nil
		}
		g.close()
	}
}

func (g *group) add(rings map[int]*perfevent.Ring, tid int, attrs []unix.PerfEventAttr) error {
	for _, attr := range attrs {
		attr.Bits |= unix.PerfBitInherit
		for cpu, ring := range rings {
			fd, id, err := ring.Feed(attr, tid, cpu)
			if errors.Is(err, unix.EINVAL) && attr.Bits&removeOnExec != 0 {
				attr.Bits &^= removeOnExec
				fd, id, err = ring.Feed(attr, tid, cpu)
			}
			if err != nil {
				return err
			}
			g.fds, g.ids = append(g.fds, fd), append(g.ids, id)
		}
	}
	return nil
}

func (g *group) control(request uint) {
	for _, fd := range g.fds {
		_ = unix.IoctlSetInt(fd, request, 0) // neither enabling nor disabling fails
	}
}

func (g *group) close() {
	for _, fd := range g.fds {
		_ = unix.Close(fd)
	}
}

// explain gives a failure to set a watchpoint on p, which may be nil, its cause and remedy.
func explain(err error, p *target.Process, spec Spec) error {
	switch {
	case errors.Is(err, unix.ENOSPC):
		return fault.New("Watch fewer or smaller variables, or end the debugger that has some. --poll needs none",
			"no watchpoint is left for %s: the processor has %d, each for up to 8 aligned bytes", spec.name, Registers)
	case errors.Is(err, unix.EINVAL) && spec.access == reads:
		return fault.New("Use rw, which traps writes too", "this processor cannot trap only the reads of %s", spec.name)
	case errors.Is(err, unix.EINVAL) && spec.name != "":
		return fault.New("Check its address", "the kernel refuses a watchpoint on %s: %w", spec.name, err)
	case errors.Is(err, unix.EMFILE):
		return fault.New("Raise the limit with: ulimit -n", "a watchpoint needs a descriptor for each thread on each CPU: %w", err)
	case errors.Is(err, os.ErrPermission):
		return fault.New(collect.TrySudo(p)+". --poll needs no perf events", "the kernel refused a watchpoint (%s)", perfevent.Refusal(err))
	}
	return fault.New("Use --poll, which needs none", "this machine has no hardware watchpoints: %w", err)
}

// bait is the variable of xtop's own on which watchpoints are tried.
var bait atomic.Uint64

func baitPiece() piece { return piece{uint64(uintptr(unsafe.Pointer(&bait))), 8} }

// Check says whether watchpoints work on this machine, and may be set on p unless that is nil.
func Check(p *target.Process) (detail string, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	detail, attr := "hardware watchpoints, for --watch", breakpoint(baitPiece(), writes)
	attr.Sample = 0
	fd, err := perfevent.Open(attr, unix.Gettid(), -1)
	if err != nil {
		return detail, explain(err, p, Spec{name: "a trial"})
	}
	defer unix.Close(fd) //nolint:errcheck // only read
	bait.Store(1)
	var count [8]byte
	if _, err := unix.Read(fd, count[:]); err != nil || count == [8]byte{} {
		return detail, explain(errors.New("one was set, and did not trap"), p, Spec{})
	}
	if p == nil {
		return detail, nil
	}
	// The rights are the same for an event that takes no register from the process.
	if fd, err = perfevent.Open(newsEvent(), p.PID, -1); errors.Is(err, os.ErrPermission) {
		return detail, explain(err, p, Spec{})
	} else if err == nil {
		_ = unix.Close(fd)
	}
	return detail, nil
}

// timeHit measures what a hit costs its thread here. In a virtual machine it is several times as much as on metal.
func timeHit(rings map[int]*perfevent.Ring, recordSize, capacity int) (time.Duration, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var g group
	defer g.close()
	attr := hitEvent(baitPiece(), writes, recordSize)
	for cpu, ring := range rings {
		fd, _, err := ring.Feed(attr, unix.Gettid(), cpu)
		if err != nil {
			return 0, fmt.Errorf("try one: %w", err)
		}
		g.fds = append(g.fds, fd)
	}
	times := make([]time.Duration, min(capacity, 64))
	for i := range times {
		began := time.Now()
		bait.Store(1)
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
