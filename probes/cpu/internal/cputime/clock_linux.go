package cputime

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// The kinds of CPU clock that the kernel keeps for a process. They include threads that have ended.
const (
	clockUserAndKernel = 0 // counted in ticks
	clockUser          = 1 // counted in ticks
	clockExact         = 2
)

func processClock(pid, kind int) (time.Duration, error) {
	var ts unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|kind), &ts)
	return time.Duration(ts.Nano()), err
}

// Total returns the CPU time of all p's threads.
func Total(p *target.Process) (time.Duration, error) {
	if used, err := processClock(p.PID, clockExact); err == nil {
		return used, nil
	}
	stat, err := p.Totals()
	return stat.CPU, err
}

// Split returns the CPU time of all p's threads in user code and in the kernel, to a tick's precision.
func Split(p *target.Process) (user, kernel time.Duration, err error) {
	if user, err = processClock(p.PID, clockUser); err != nil {
		return 0, 0, err
	}
	both, err := processClock(p.PID, clockUserAndKernel)
	return user, both - user, err
}

// hasSchedstat reports whether threads' time can be read in nanoseconds. gVisor has only hundredths of a second.
var hasSchedstat = sync.OnceValue(func() bool {
	used, err := readSchedstat(os.Getpid(), os.Getpid())
	return err == nil && used > 0
})

func threadTime(p *target.Process, tid int) (time.Duration, error) {
	if hasSchedstat() {
		return readSchedstat(p.PID, tid)
	}
	stat, err := p.Stat(tid)
	return stat.CPU, err
}

// readSchedstat avoids os.ReadFile, which makes twice the system calls.
func readSchedstat(pid, tid int) (time.Duration, error) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/task/%d/schedstat", pid, tid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	var text [64]byte
	n, err := unix.Read(fd, text[:])
	if err != nil {
		return 0, err
	}
	first, _, _ := bytes.Cut(text[:n], []byte(" "))
	used, err := strconv.ParseInt(string(first), 10, 64)
	return time.Duration(used), err
}
