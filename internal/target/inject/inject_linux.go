//go:build amd64 || arm64

package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"xtop/internal/fault"
	"xtop/internal/target"
)

// Load makes the process dlopen the library and call its entry function, and returns when that has. It looks for a
// safe point until ctx ends, so ctx should have a deadline. Each call loads a copy of its own, which stays for good.
//
// A process that can never take a library gives an errors.ErrUnsupported. If ctx ends while the library is loading,
// it still loads.
func Load(ctx context.Context, p *target.Process, lib Library) error {
	if len(lib.Image) == 0 || lib.Entry == "" || len(lib.Entry) > maxName || len(lib.Name) > maxName {
		return fmt.Errorf("library %q needs an image, an entry and names of at most %d bytes", lib.Name, maxName)
	}
	if err := p.CanStop(); err != nil && !errors.Is(err, target.ErrTraced) {
		return err
	}
	if softLimit(p, "Max file size") < uint64(len(lib.Image)) {
		return unsupported(p, "its file size limit is below the agent's size")
	}
	s := search{process: p, lib: lib, refused: map[int]target.Blocked{}}
	defer s.forget()
	var traced time.Time // since when, without a break
	for start := time.Now(); ; {
		err := s.round(ctx)
		if !errors.Is(err, target.ErrTraced) {
			traced = time.Now()
		} else if traced.IsZero() {
			traced = start
		}
		switch {
		case err == nil:
			return nil
		case !p.Alive():
			return fmt.Errorf("pid %d: %w", p.PID, target.ErrGone)
		case !passing(err) || time.Since(traced) > time.Second: // another xtop traces only for moments
			return err
		}
		// Try hard at first, and then cost the target little.
		if sleep(ctx, min(200*time.Microsecond+time.Since(start)/200, 50*time.Millisecond)) != nil {
			return fault.New("Try again, or start it with xtop run", "pid %d reached no safe point (%w): %w", p.PID, cmp.Or(s.hazard, err), ctx.Err())
		}
	}
}

// Check says why Load would refuse the process, or returns nil. It writes nothing, and stops a thread only to read
// a seccomp filter.
func Check(p *target.Process) error {
	if err := p.CanStop(); err != nil {
		return err
	}
	prog, err := openProgram(p)
	if errors.Is(err, errStarting) {
		return unsupported(p, err.Error())
	}
	if err != nil {
		return err
	}
	prog.close()
	return checkProcess(p, neededCalls)
}

// passing reports whether another thread or another moment may do.
func passing(err error) bool {
	_, isHazard := errors.AsType[hazard](err)
	return isHazard || slices.ContainsFunc(
		[]error{errStarting, errExpired, target.ErrGone, target.ErrUnresponsive, target.ErrHeld, target.ErrTraced},
		func(e error) bool { return errors.Is(err, e) })
}

// A search looks for a thread to borrow.
type search struct {
	process *target.Process
	lib     Library
	prog    *program
	hazard  error // the latest
	few     bool  // nearly any thread will do, so a round looks at only some
	// refused holds where threads were blocked when they proved unsafe. Stopping them there again would show
	// nothing new, and would keep a timeout that restarts from ever expiring.
	refused map[int]target.Blocked
}

const fewThreads = 16

type candidate struct {
	tid     int
	blocked target.Blocked
	kind    waitKind
}

// candidates lists the threads worth stopping, those that would notice least first.
func (s *search) candidates() []candidate {
	tids, _ := s.process.Threads()
	if s.few && len(tids) > fewThreads {
		rand.Shuffle(len(tids), func(i, j int) { tids[i], tids[j] = tids[j], tids[i] })
		tids = tids[:fewThreads]
	}
	var found []candidate
	for _, tid := range tids {
		c := candidate{tid: tid, kind: running}
		if c.blocked, _ = s.process.Blocked(tid); c.blocked.PC != 0 && c.blocked.Call >= 0 {
			c.kind = kindOfWait(c.blocked.Call, c.blocked.Args)
		}
		if c.kind == running || c.kind != forOthers && s.refused[tid] != c.blocked {
			found = append(found, c)
		}
	}
	// The first thread is the one that takes signals, and whose settings a program is most likely to have changed.
	if len(found) > 0 && found[0].tid == s.process.PID {
		found = append(found[1:], found[0])
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return int(a.kind - b.kind) })
	return found
}

// round tries each thread once.
func (s *search) round(ctx context.Context) (err error) {
	if stat, _ := s.process.Stat(s.process.PID); stat.State == 'T' {
		s.hazard = signalled
		return signalled
	}
	if s.prog == nil {
		if s.prog, err = openProgram(s.process); err != nil {
			return err
		}
	}
	err = inTransfer
	box, outdated := s.prog.newMailbox(s.lib), false
	for _, c := range s.candidates() {
		if ctx.Err() != nil {
			break
		}
		if err = s.process.Stop(c.tid, func(t *target.Stopped) error { return s.try(threadOf(t), c, box) }); err == nil {
			err = box.exchange(ctx, s.lib)
			outdated = true
			break
		}
		if !passing(err) {
			break
		}
		if h, ok := errors.AsType[hazard](err); ok {
			s.hazard, outdated = h, outdated || h == stale
		}
	}
	if outdated {
		s.forget()
	}
	return err
}

func (s *search) try(t *thread, c candidate, box *mailbox) error {
	if !s.prog.current() {
		return stale
	}
	status, err := s.process.Status(t.TID)
	if err != nil {
		return err
	}
	if err := checkThread(s.process, t.TID, status, neededCalls); err != nil {
		return err
	}
	if err := s.prog.judge(t, status); err != nil {
		stillThere := t.waits && t.next == c.blocked.PC && t.sp == c.blocked.SP
		if stillThere && !t.Signalled && !errors.Is(err, stale) {
			s.refused[c.tid] = c.blocked
		}
		return err
	}
	return s.prog.borrow(t, status, box)
}

func (s *search) forget() {
	if s.prog != nil {
		s.prog.close()
		s.prog = nil
	}
}
