package target

import (
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Stopping hundreds of threads takes many milliseconds, for all of which the first would stand still. So threads that
// wait on a futex are stopped a few at a time, and sent back to their wait under PTRACE_SYSCALL. Such a fenced thread
// cannot get back to its code unseen. One that wakes is let go at once, to be stopped with those that run.

const (
	fenceFrom  = 32 // fewer are simply stopped
	fenceBatch = 8

	syscallStop = int32(unix.SIGTRAP) | 0x80 // which is no signal, so none is sent if xtop dies
)

// fence returns the longest that it has held a thread.
func (c *crowd) fence(tids []int, h *Halt) (longest time.Duration, _ error) {
	for batch := range slices.Chunk(tids, fenceBatch) {
		began, first := time.Now(), len(c.threads)
		c.deadline = began.Add(h.Patience)
		if err := c.stop(batch, h.Each); err != nil {
			return 0, err
		}
		threads := slices.DeleteFunc(slices.Clone(c.threads[first:]), func(t *captive) bool { return !t.stopped })
		// The first step leads to the start of the same call, with no other instruction on the way.
		threads = c.step(threads, func(t *captive) bool { return !t.Signalled && t.InCall() })
		for _, t := range threads {
			if err := c.await(t); err != nil {
				return 0, err
			}
		}
		for _, t := range c.step(threads, func(t *captive) bool { return t.status == syscallStop }) {
			t.fenced = true
		}
		c.releaseWoken()
		longest = max(longest, time.Since(began))
	}
	return longest, nil
}

// step runs some of the stopped threads on to the next edge of a system call, and returns those. The rest are let go.
func (c *crowd) step(threads []*captive, which func(*captive) bool) []*captive {
	return slices.DeleteFunc(threads, func(t *captive) bool {
		if t.stopped && which(t) && ptrace(unix.PTRACE_SYSCALL, t.TID, 0) == 0 {
			t.stopped = false
			return false
		}
		c.postpone(t)
		return true
	})
}

// postpone lets a thread go, so that it is found again as a newcomer.
func (c *crowd) postpone(t *captive) {
	if t.letGo(); t.free {
		delete(c.seen, t.TID)
	}
}

func (c *crowd) releaseWoken() {
	const look = unix.WSTOPPED | unix.WNOWAIT | unix.WNOHANG | unix.WNOTHREAD | unix.WALL
	for {
		var event childEvent
		if unix.Waitid(unix.P_ALL, 0, (*unix.Siginfo)(unsafe.Pointer(&event)), look, nil) != nil {
			return
		}
		at := slices.IndexFunc(c.threads, func(t *captive) bool { return t.fenced && t.TID == int(event.pid) })
		if at < 0 {
			return
		}
		t := c.threads[at]
		t.fenced = false
		c.look(t, unix.WNOHANG)
		c.postpone(t)
	}
}
