package target

import (
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// StopEach makes the stops that next returns, one after the other, until it returns nil. Each is like Stop, without
// the hand-over to another thread and back, which costs more than the stop. The functions are called one at a time,
// on other goroutines; next may block.
func StopEach(next func() *Visit) {
	silenceStops()
	s := &series{next: next, ended: make(chan struct{})}
	go s.run()
	<-s.ended
}

// A series is run by a goroutine that is its own tracer. When a stop turns out to be slow, or to need the tracer's
// exit, that goroutine stays with it and a new one takes over the series.
type series struct {
	next  func() *Visit
	ended chan struct{}
}

func (s *series) run() { s.runFrom(s.next()) }

func (s *series) runFrom(v *Visit) {
	for ; v != nil; v = s.next() {
		if !s.visit(v) {
			return
		}
	}
	close(s.ended)
}

// visit reports whether the series is still this goroutine's. If not, the goroutine must end.
func (s *series) visit(v *Visit) (mine bool) {
	if errNoStops != nil {
		v.Done(errNoStops)
		return true
	}
	runtime.LockOSThread()
	t := &tracer{tid: unix.Gettid()}
	if t.tid == self { // Go never ends the first thread, so keep the series off it
		go s.runFrom(v)
		<-s.ended
		runtime.UnlockOSThread()
		return false
	}
	r := &request{process: v.Process, tid: v.TID, while: v.While, tracer: t, done: make(chan struct{})}
	if err := r.admit(); err != nil {
		runtime.UnlockOSThread()
		v.Done(err)
		return true
	}
	r.handOver = func() {
		r.handOver = nil
		go func() {
			v.Done(r.result())
			s.run()
		}()
	}
	var attached bool
	if attached, r.err = r.serve(); attached {
		if r.handOver != nil {
			r.handOver()
		}
		go r.finishAfterExit()
		return false
	}
	runtime.UnlockOSThread()
	r.finish(false)
	if r.handOver == nil {
		return false
	}
	v.Done(r.err)
	return true
}

// briefWait is how long a series waits in a raw call. A thread that has a CPU stops within microseconds.
const briefWait = 5 * time.Millisecond

// waitBriefly is waitid for any child, which fails with EINTR after briefWait.
func (t *tracer) waitBriefly(info *unix.Siginfo, options int) error {
	const toThread = 4 // SIGEV_THREAD_ID
	makeWakeSignalInterrupt()
	notice := struct {
		_                uintptr
		signal, how, tid int32
		_                [48]byte
	}{signal: int32(wakeSignal), how: toThread, tid: int32(t.tid)}
	var timer int32
	if _, _, errno := unix.RawSyscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&notice)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return unix.EINTR
	}
	defer func() { _, _, _ = unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0) }()
	// It repeats, since the first signal can come before the wait.
	every := unix.NsecToTimespec(int64(briefWait))
	times := unix.ItimerSpec{Interval: every, Value: every}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return unix.EINTR
	}
	if _, _, errno := unix.RawSyscall6(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(info)), uintptr(options), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
