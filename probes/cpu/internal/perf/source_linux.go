package perf

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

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

	rings    map[int]*perfevent.Ring // by CPU, or by thread when busy is set
	events   map[int][]event         // by the process that they were opened on
	originOf map[int]int             // a process to the one whose events sample it
	openedOn map[uint64]int          // an event's id to the thread that it was opened on
	heirOf   map[int]int             // a thread to the one whose events sample it
	busy     *cputime.Job            // nil when events are inherited
	accounts accounts
	losses   losses

	promptUntil time.Time
	waiter      *waiter
	reader      perfevent.Reader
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
		rings: map[int]*perfevent.Ring{}, openedOn: map[uint64]int{}, heirOf: map[int]int{},
		promptUntil: time.Now().Add(promptFor),
	}
	s.reader = perfevent.Reader{
		Collector: c, OnSample: s.emitSample, OnLost: s.lost, OnFork: s.forked, OnExec: func(_, tid int, _ recorder.Time) { delete(s.heirOf, tid) },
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
	r.Close()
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
			s.reader.ForgetNames()
			s.Sweep()
		}
	}
	s.askForLosses()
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
			if !r.Empty() {
				return true
			}
		}
		return ctx.Err() != nil
	})
}

func (s *source) drain() { s.reader.Drain(s.rings) }

func (s *source) forked(pid, parent int, _ recorder.Time) {
	if s.Job.Cgroup != nil {
		s.originOf[pid] = s.originOf[parent]
	}
}

// isDuplicate reports whether another event samples the thread too: one that started during attachment may have
// inherited events and been given its own.
func (s *source) isDuplicate(sample *perfevent.Sample) bool {
	origin := s.openedOn[sample.Event]
	first, known := s.heirOf[sample.TID]
	if !known {
		s.heirOf[sample.TID] = origin
	}
	return known && first != origin
}

func (s *source) emitSample(sample *perfevent.Sample) {
	if s.isDuplicate(sample) {
		return
	}
	p := s.Prepare(sample.PID)
	if s.Job.Excludes(p.PID) {
		return
	}
	s.accounts.sampled += s.Period
	s.Sample(p, s.Period, s.reader.Input(p, sample))
	if s.reader.UsedLive() || p.IsPython() {
		s.promptUntil = time.Now().Add(promptFor)
	}
}
