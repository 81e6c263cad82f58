package perf

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A waiter sleeps until one of many rings is written. It sleeps in Go's own poller: while a goroutine blocks in a
// system call instead, the runtime's monitor wakes dozens of times.
type waiter struct {
	epoll    int
	file     *os.File
	conn     syscall.RawConn
	deadline time.Time
}

func newWaiter() (*waiter, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a poller: %w", err)
	}
	_ = unix.SetNonblock(fd, true) // which has os.NewFile hand it to Go's poller
	w := &waiter{epoll: fd, file: os.NewFile(uintptr(fd), "rings")}
	if w.conn, err = w.file.SyscallConn(); err == nil {
		err = w.file.SetReadDeadline(time.Time{})
	}
	if err != nil {
		w.close()
		return nil, fmt.Errorf("make a poller: %w", err)
	}
	return w, nil
}

// watch adds an event, until that is closed.
func (w *waiter) watch(fd int) error {
	return unix.EpollCtl(w.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

// wait returns once ready reports true, or after at most timeout.
func (w *waiter) wait(timeout time.Duration, ready func() bool) {
	// Moving the deadline can wake another thread, so it stays until it has passed.
	if now := time.Now(); !now.Before(w.deadline) {
		w.deadline = now.Add(timeout)
		_ = w.file.SetReadDeadline(w.deadline)
	}
	_ = w.conn.Read(func(uintptr) bool { return ready() })
}

// interrupt ends a wait, from any goroutine.
func (w *waiter) interrupt() { _ = w.file.SetReadDeadline(time.Unix(0, 1)) }

func (w *waiter) close() { w.file.Close() }
