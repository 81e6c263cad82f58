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

// Total returns the CPU time of all p's threads, with those that have ended.
func Total(p *target.Process) (time.Duration, error) {
	const exact = 2 // the kind of clock that clock_getcpuclockid gives
	var ts unix.Timespec
	if unix.ClockGettime(int32(^p.PID<<3|exact), &ts) == nil {
		return time.Duration(ts.Nano()), nil
	}
	stat, err := p.Totals()
	return stat.CPU, err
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
