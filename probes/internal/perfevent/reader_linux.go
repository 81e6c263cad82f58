package perfevent

import (
	"cmp"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/unwind"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// WithStacks makes an event write what a Reader takes: samples of recordSize bytes, and news of processes and code.
func WithStacks(attr unix.PerfEventAttr, recordSize int) unix.PerfEventAttr {
	attr.Sample_type = unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_ID |
		unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	attr.Sample_regs_user = registerMask
	attr.Sample_stack_user = uint32(recordSize - RecordOverhead)
	attr.Bits |= unix.PerfBitExcludeHv | unix.PerfBitSampleIDAll | News
	return attr
}

// News are the bits that ask for records of forks, execs, names and code.
const News = unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask | unix.PerfBitMmap | unix.PerfBitMmap2

// A Reader takes the records of rings, and tells its collector of processes and their code.
type Reader struct {
	Collector *collect.Collector
	OnSample  func(*Sample)
	OnLost    func(records int64)
	OnFork    func(pid, parent int, at recorder.Time)
	OnExec    func(pid, tid int, at recorder.Time)

	names   map[int]string // of threads renamed since ForgetNames
	pending []pending
	scratch [MaxRecord]byte
	sample  Sample
	ranges  [1]unwind.Range
	live    collect.LiveThread
	input   stacks.Input
}

// Drain takes the records of all rings in order of time, since an exec on one CPU changes what samples on another mean.
func (r *Reader) Drain(rings map[int]*Ring) {
	r.pending = r.pending[:0]
	for _, ring := range rings {
		r.pending = ring.appendPending(r.pending)
	}
	slices.SortFunc(r.pending, func(a, b pending) int { return cmp.Compare(a.time, b.time) })
	for _, next := range r.pending {
		next.ring.take(&r.scratch, func(record []byte) { r.handle(record, next.time) })
	}
}

func (r *Reader) handle(record []byte, at recorder.Time) {
	c, w := r.Collector, words{rest: record[headerSize:]}
	switch binary.LittleEndian.Uint32(record) {
	case unix.PERF_RECORD_SAMPLE:
		if r.sample.parse(w.rest) {
			r.OnSample(&r.sample)
		}
	case unix.PERF_RECORD_LOST:
		w.next()
		r.OnLost(int64(w.next()))
	case unix.PERF_RECORD_MMAP2:
		if pid, m, ok := parseMapping(w.rest); ok {
			c.Mapped(pid, m)
		}
	case unix.PERF_RECORD_FORK:
		pid, parent := w.ids()
		if tid, _ := w.ids(); tid == pid {
			c.Forked(pid, parent)
			r.OnFork(pid, parent, at)
		}
	case unix.PERF_RECORD_COMM:
		pid, tid := w.ids()
		if binary.LittleEndian.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0 {
			c.Execed(pid, 0)
			r.OnExec(pid, tid, at)
		}
		if r.names == nil {
			r.names = map[int]string{}
		}
		r.names[tid] = string(w.rest[:max(0, len(w.rest)-trailerSize)])
		if p := c.Known(pid); p != nil && p.Named(tid) {
			c.Name(p, tid, []byte(r.names[tid]), at)
		}
	}
}

// Input names a sample's thread, and returns what its stack is made from. It is valid as long as the sample.
func (r *Reader) Input(p *collect.Process, sample *Sample) *stacks.Input {
	if !p.Named(sample.TID) || p.Young() {
		r.Collector.Name(p, sample.TID, []byte(r.threadName(p, sample.TID)), sample.Time)
	}
	sp := sample.regs.R[unwind.SP]
	r.ranges[0] = unwind.Range{Addr: sp, Data: sample.stack}
	r.live = collect.LiveThread{Live: collect.Live{Process: p.Target}, TID: sample.TID}
	r.input = stacks.Input{
		TID: sample.TID, Time: sample.Time, Kernel: sample.kernel,
		Snapshot: unwind.Snapshot{Regs: sample.regs, Ranges: r.ranges[:], Live: &r.live, Chain: sample.chain()},
	}
	return &r.input
}

// UsedLive reports whether the stack of the last Input needed more than its copy.
func (r *Reader) UsedLive() bool { return r.live.Used }

// ForgetNames keeps the names of threads from piling up. Call it at each sweep.
func (r *Reader) ForgetNames() { clear(r.names) }

// threadName falls back, for a thread that has ended, on the last name that the kernel reported for it or its process.
func (r *Reader) threadName(p *collect.Process, tid int) string {
	if p.Target != nil {
		if stat, err := p.Target.Stat(tid); err == nil {
			return stat.Name
		}
	}
	return cmp.Or(r.names[tid], r.names[p.PID])
}
