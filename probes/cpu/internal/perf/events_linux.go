package perf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/probes/cpu/internal/cputime"
	"xtop/probes/internal/perfevent"
)

// attachRounds bounds the search for threads that start while others are being attached.
const attachRounds = 3

func sampling(period time.Duration, ringSize int, userOnly bool) unix.PerfEventAttr {
	attr := perfevent.WithStacks(perfevent.Timer(period), recordSize(ringSize))
	attr.Wakeup = 1
	if perfevent.CountsLosses() {
		attr.Read_format = unix.PERF_FORMAT_LOST
	}
	if userOnly {
		attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeCallchainKernel
	}
	return attr
}

// permitted tries an event on p, or on xtop when p is nil, and reports whether it must leave the kernel out.
func permitted(p *target.Process) (userOnly bool, err error) {
	tids := []int{os.Getpid()}
	if p != nil {
		if tids, err = p.Threads(); err != nil {
			return false, fmt.Errorf("pid %d: %w", p.PID, err)
		}
	}
	for _, tid := range tids {
		for _, userOnly := range []bool{false, true} {
			attr := sampling(time.Second, maxRing, userOnly)
			attr.Bits |= unix.PerfBitDisabled
			var fd int
			if fd, err = perfevent.Open(attr, tid, -1); err == nil {
				return userOnly, unix.Close(fd)
			}
		}
		if !errors.Is(err, unix.ESRCH) { // the first thread may have ended
			break
		}
	}
	return false, perfevent.Explain(err, p)
}

// Check reports whether perf events can sample p, or any process of ours when p is nil.
func Check(p *target.Process) error {
	_, err := permitted(p)
	return err
}

func (s *source) openCPURings(cpus []int) (err error) {
	s.rings, s.ringSize, err = perfevent.CPURings(cpus, s.ringSize, minRing, s.Job.Root)
	for _, r := range s.rings {
		err = cmp.Or(err, s.waiter.watch(r.FD))
	}
	return err
}

// attachInherited gives each thread of the job an event on each CPU. Its new threads and children inherit them.
func (s *source) attachInherited() error {
	attached := map[int]bool{}
	for range attachRounds {
		before := len(attached)
		s.Job.Refresh()
		for _, p := range s.Job.Processes() {
			if err := s.attachProcess(p, attached); err != nil {
				return err
			}
		}
		if len(attached) == before {
			break
		}
	}
	return nil
}

// attachProcess gives events to the threads of p that are not in attached, and adds them to it.
func (s *source) attachProcess(p *target.Process, attached map[int]bool) error {
	s.originOf[p.PID] = p.PID
	tids, _ := p.Threads()
	for _, tid := range tids {
		if attached[tid] || !canInherit(len(s.openedOn)/len(s.rings)+1, len(s.rings), s.descriptors) {
			continue
		}
		attached[tid] = true
		// A thread that has ended or belongs to another user is left to the accounts.
		if err := s.attachThread(p.PID, tid); err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, os.ErrPermission) {
			return perfevent.Explain(err, p)
		}
	}
	return nil
}

// An event is one that was opened on a thread of the job.
type event struct {
	fd int
	id uint64
}

func (s *source) attachThread(pid, tid int) error {
	attr := sampling(s.Period, s.ringSize, s.userOnly)
	attr.Bits |= unix.PerfBitInherit
	for cpu, r := range s.rings {
		fd, id, err := r.Feed(attr, tid, cpu)
		if err != nil {
			return err
		}
		s.events[pid] = append(s.events[pid], event{fd, id})
		s.openedOn[id] = tid
	}
	return nil
}

// followBusyThreads gives each busy thread an event and a ring, and takes them from those that have gone idle.
// Time that this misses shows in the accounts.
func (s *source) followBusyThreads() {
	busy := map[int]bool{}
	s.busy.Poll(func(_ *target.Process, threads []*cputime.Thread) {
		for _, t := range threads {
			busy[t.TID], t.Owed = true, 0
		}
	})
	for tid, r := range s.rings {
		if !busy[tid] {
			s.losses.closed += perfevent.Lost(r.FD)
			r.Close()
			delete(s.rings, tid)
		}
	}
	for tid := range busy {
		if s.rings[tid] != nil || len(s.rings) >= maxBusyThreads(s.ringSize, s.descriptors) {
			continue
		}
		if r, err := s.openThreadRing(tid); err == nil {
			s.rings[tid] = r
		}
	}
}

func (s *source) openThreadRing(tid int) (*perfevent.Ring, error) {
	for {
		fd, err := perfevent.Open(sampling(s.Period, s.ringSize, s.userOnly), tid, -1)
		if err != nil {
			return nil, perfevent.Explain(err, s.Job.Root)
		}
		r, err := perfevent.MapRing(fd, s.ringSize)
		if err == nil {
			if err = s.waiter.watch(fd); err == nil {
				return r, nil
			}
			r.Close()
		}
		if !perfevent.IsMemoryLimit(err) || s.ringSize == minRing {
			return nil, perfevent.NoLockedMemory(err)
		}
		s.ringSize /= 2
	}
}

func (s *source) closeEvents() {
	for origin := range s.events {
		s.closeEventsOf(origin)
	}
	perfevent.CloseRings(s.rings)
}
