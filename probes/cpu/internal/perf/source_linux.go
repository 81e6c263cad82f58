package perf

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/unwind"
	"xtop/probes/cpu/internal/cputime"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/perfevent"
	"xtop/recorder"
)

const (
	maxBatch       = 100 * time.Millisecond
	followInterval = 100 * time.Millisecond
	// After a sign that samples need the live process, each is read as it arrives for this long.
	promptFor = 2 * time.Second
)

type source struct {
	*collect.Collector
	userOnly    bool
	ringSize    int
	descriptors int

	rings    map[int]*ring   // by CPU, or by thread when busy is set
	events   map[int][]event // by the process that they were opened on
	originOf map[int]int     // a process to the one whose events sample it
	openedOn map[uint64]int  // an event's id to the thread that it was opened on
	heirOf   map[int]int     // a thread to the one whose events sample it
	busy     *cputime.Job    // nil when events are inherited
	names    map[int]string  // of threads renamed since the last sweep
	accounts accounts

	promptUntil time.Time
	pending     []pending
	waiter      *waiter
	scratch     [maxRecord]byte
	sample      sample
	ranges      [1]unwind.Range
	live        collect.LiveThread
	input       stacks.Input
}

// Open starts sampling the job.
func Open(c *collect.Collector) (collect.Source, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, fmt.Errorf("read the limit on open files: %w", err)
	}
	return OpenWithin(c, descriptorBudget(limit.Cur))
}

// OpenWithin is Open with a given budget of file descriptors.
func OpenWithin(c *collect.Collector, descriptors int) (collect.Source, error) {
	userOnly, err := permitted(c.Job.Leader())
	if err != nil {
		return nil, err
	}
	cpus, err := perfevent.OnlineCPUs()
	if err != nil {
		return nil, err
	}
	waiter, err := newWaiter()
	if err != nil {
		return nil, err
	}
	s := &source{
		Collector: c, waiter: waiter, userOnly: userOnly, ringSize: ringSize(len(cpus)), descriptors: descriptors,
		events: map[int][]event{}, originOf: map[int]int{},
		rings: map[int]*ring{}, openedOn: map[uint64]int{}, heirOf: map[int]int{}, names: map[int]string{},
		promptUntil: time.Now().Add(promptFor),
	}
	if err := s.attach(cpus); err != nil {
		s.Close()
		return nil, err
	}
	s.openAccounts()
	return s, nil
}

func (s *source) attach(cpus []int) error {
	threads := 0
	for _, p := range s.Job.Processes() {
		tids, _ := p.Threads()
		threads += len(tids)
	}
	if canInherit(threads, len(cpus), s.descriptors) {
		if err := s.openCPURings(cpus); err != nil {
			return err
		}
		return s.attachInherited()
	}
	// A trial shows now, while another source can still take over, whether there is memory for a ring.
	r, err := s.openThreadRing(os.Getpid())
	if err != nil {
		return err
	}
	r.close()
	s.busy = cputime.NewJob(s.Job)
	return nil
}

func (s *source) Close() {
	s.closeEvents()
	s.waiter.close()
	if s.busy != nil {
		s.busy.Close()
	}
}

func (s *source) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.waiter.interrupt)()
	var nextFollow time.Time
	for ctx.Err() == nil {
		s.wait(ctx)
		if s.Job.Cgroup != nil && s.busy == nil && time.Now().After(nextFollow) {
			members := s.Job.Processes()
			s.drain()
			s.followCgroup(members)
			nextFollow = time.Now().Add(cgroupInterval / 2)
		}
		s.drain()
		if s.busy != nil && time.Now().After(nextFollow) {
			s.followBusyThreads()
			nextFollow = time.Now().Add(followInterval)
		}
		if s.SweepDue() {
			s.settleAccounts()
			if s.Job.Cgroup != nil {
				s.closeUnusedEvents()
			}
			clear(s.heirOf)
			clear(s.names)
			s.Sweep()
		}
	}
	s.drain()
	s.settleAccounts()
	return nil
}

// wait returns when there is something to do. Waking for each sample costs more than resolving it, so unless they
// need the live process, samples gather until a ring could be half full.
func (s *source) wait(ctx context.Context) {
	if time.Now().After(s.promptUntil) {
		select {
		case <-ctx.Done():
		case <-time.After(min(maxBatch, s.Period*time.Duration(s.ringSize/recordSize(s.ringSize)/2))):
		}
	}
	timeout := collect.SweepInterval
	if s.busy != nil {
		timeout = followInterval
	} else if s.Job.Cgroup != nil {
		timeout = cgroupInterval
	}
	s.waiter.wait(timeout, func() bool {
		for _, r := range s.rings {
			if !r.empty() {
				return true
			}
		}
		return ctx.Err() != nil
	})
}

// drain takes the records of all rings in order of time, since an exec on one CPU changes what samples on another mean.
func (s *source) drain() {
	s.pending = s.pending[:0]
	for _, r := range s.rings {
		s.pending = r.appendPending(s.pending)
	}
	slices.SortFunc(s.pending, func(a, b pending) int { return cmp.Compare(a.time, b.time) })
	for _, next := range s.pending {
		next.ring.take(&s.scratch, func(record []byte) { s.handle(record, next.time) })
	}
}

func (s *source) handle(record []byte, at recorder.Time) {
	w := words{rest: record[headerSize:]}
	switch binary.LittleEndian.Uint32(record) {
	case unix.PERF_RECORD_SAMPLE:
		if s.sample.parse(w.rest) && !s.isDuplicate() {
			s.emitSample()
		}
	case unix.PERF_RECORD_LOST:
		w.next()
		lost := int64(w.next())
		s.Lose(collect.LostBufferFull, lost)
		s.accounts.sampled += time.Duration(lost) * s.Period
	case unix.PERF_RECORD_MMAP2:
		if pid, m, ok := parseMapping(w.rest); ok {
			s.Mapped(pid, m)
		}
	case unix.PERF_RECORD_FORK:
		pid, parent := w.ids()
		if tid, _ := w.ids(); tid == pid {
			s.Forked(pid, parent)
			if s.Job.Cgroup != nil {
				s.originOf[pid] = s.originOf[parent]
			}
		}
	case unix.PERF_RECORD_COMM:
		pid, tid := w.ids()
		execed := binary.LittleEndian.Uint16(record[4:])&unix.PERF_RECORD_MISC_COMM_EXEC != 0
		if execed {
			s.Execed(pid, 0)
			delete(s.heirOf, tid)
		}
		s.names[tid] = string(w.rest[:max(0, len(w.rest)-trailerSize)])
		if p := s.Known(pid); p != nil && p.Named(tid) {
			s.Name(p, tid, []byte(s.names[tid]), at)
		}
	}
}

// isDuplicate reports whether another event samples the thread too: one that started during attachment may have
// inherited events and been given its own.
func (s *source) isDuplicate() bool {
	origin := s.openedOn[s.sample.event]
	first, known := s.heirOf[s.sample.tid]
	if !known {
		s.heirOf[s.sample.tid] = origin
	}
	return known && first != origin
}

func (s *source) emitSample() {
	sample := &s.sample
	p := s.Prepare(sample.pid)
	if s.Job.Excludes(p.PID) {
		return
	}
	s.accounts.sampled += s.Period
	if !p.Named(sample.tid) || p.Young() {
		s.Name(p, sample.tid, []byte(s.threadName(p, sample.tid)), sample.time)
	}
	sp := sample.regs.R[dwarfSP]
	s.ranges[0] = unwind.Range{Addr: sp, Data: sample.stack}
	s.live = collect.LiveThread{Live: collect.Live{Process: p.Target}, TID: sample.tid}
	s.input = stacks.Input{
		TID: sample.tid, Time: sample.time, Kernel: sample.kernel,
		Snapshot: unwind.Snapshot{Regs: sample.regs, Ranges: s.ranges[:], Live: &s.live, Chain: sample.chain()},
	}
	s.Sample(p, s.Period, &s.input)
	if s.live.Used || p.IsPython() {
		s.promptUntil = time.Now().Add(promptFor)
	}
}

// threadName falls back, for a thread that has ended, on the last name that the kernel reported for it or its process.
func (s *source) threadName(p *collect.Process, tid int) string {
	if p.Target != nil {
		if stat, err := p.Target.Stat(tid); err == nil {
			return stat.Name
		}
	}
	return cmp.Or(s.names[tid], s.names[p.PID])
}
