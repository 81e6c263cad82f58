package cputime

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// Total returns the CPU time of all p's threads, with those that have ended.
func Total(p *target.Process) (time.Duration, error) {
	const exact = 2 // the kind of clock that clock_getcpuclockid gives
	var ts unix.Timespec
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, uintptr(^p.PID<<3|exact), uintptr(unsafe.Pointer(&ts)), 0); errno == 0 {
		return time.Duration(ts.Nano()), nil
	}
	stat, err := p.Totals()
	return stat.CPU, err
}

// hasSchedstat reports whether threads' time can be read in nanoseconds. gVisor has only hundredths of a second.
var hasSchedstat = sync.OnceValue(func() bool {
	own := newThread(os.Getpid(), os.Getpid())
	defer own.close()
	used, err := own.readSchedstat()
	return err == nil && used > 0
})

func newThread(pid, tid int) *Thread {
	dir := fmt.Sprintf("/proc/%d/task/%d/", pid, tid)
	return &Thread{TID: tid, stat: target.ProcFile{Path: dir + "stat"}, schedstat: target.ProcFile{Path: dir + "schedstat"}}
}

// Stat reads the thread's state.
func (t *Thread) Stat() (target.Stat, error) { return t.stat.Stat() }

// close gives up the files, which only a busy thread keeps open.
func (t *Thread) close() {
	t.stat.Close()
	t.schedstat.Close()
}

func (t *Thread) clock() (time.Duration, error) {
	if hasSchedstat() {
		return t.readSchedstat()
	}
	stat, err := t.Stat()
	return stat.CPU, err
}

func (t *Thread) readSchedstat() (time.Duration, error) {
	var buf [64]byte
	text, err := t.schedstat.Read(buf[:])
	if err != nil {
		return 0, err
	}
	first, _, _ := bytes.Cut(text, []byte(" "))
	used, err := strconv.ParseInt(string(first), 10, 64)
	return time.Duration(used), err
}
