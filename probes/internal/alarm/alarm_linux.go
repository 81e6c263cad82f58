package alarm

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Alarm is a timer that wakes one thread. One of Go's own also wakes the runtime's monitor, and a thread that
// looks for work.
type Alarm struct {
	fd   int
	file *os.File
	conn syscall.RawConn
}

// New makes an Alarm, which must be closed.
func New() (*Alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make a timer: %w", err)
	}
	a := &Alarm{fd: fd, file: os.NewFile(uintptr(fd), "timer")}
	if a.conn, err = a.file.SyscallConn(); err == nil {
		err = a.file.SetReadDeadline(time.Time{}) // which fails unless Go's poller has the file
	}
	if err != nil {
		a.Close()
		return nil, fmt.Errorf("make a timer: %w", err)
	}
	return a, nil
}

// SleepUntil returns at that time, or once interrupted.
func (a *Alarm) SleepUntil(at time.Time) {
	_ = a.conn.Read(func(uintptr) bool {
		left := time.Until(at)
		if left <= 0 {
			return true
		}
		times := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}
		_, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(a.fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
		return errno != 0
	})
}

// Interrupt ends this and every later sleep, from any goroutine.
func (a *Alarm) Interrupt() { _ = a.file.SetReadDeadline(time.Unix(0, 1)) }

// Close frees the timer.
func (a *Alarm) Close() { a.file.Close() }
