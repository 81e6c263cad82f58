package cputime

import (
	"bytes"
	"fmt"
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
	own := readerIn("/proc/self/")
	defer own.close()
	used, err := own.readSchedstat()
	return err == nil && used > 0
})

// A reader reads one thread again and again.
type reader struct{ stat, schedstat target.ProcFile }

func newReader(p *target.Process, tid int) reader {
	return readerIn(fmt.Sprintf("/proc/%d/task/%d/", p.PID, tid))
}

func readerIn(dir string) reader {
	return reader{target.ProcFile{Path: dir + "stat"}, target.ProcFile{Path: dir + "schedstat"}}
}

// Stat reads the thread's state.
func (t *reader) Stat() (target.Stat, error) { return t.stat.Stat() }

// close gives up the files, which only a busy thread keeps open.
func (t *reader) close() {
	t.stat.Close()
	t.schedstat.Close()
}

func (t *reader) clock() (time.Duration, error) {
	if hasSchedstat() {
		return t.readSchedstat()
	}
	stat, err := t.Stat()
	return stat.CPU, err
}

func (t *reader) readSchedstat() (time.Duration, error) {
	var buf [64]byte
	text, err := t.schedstat.Read(buf[:])
	if err != nil {
		return 0, err
	}
	first, _, _ := bytes.Cut(text, []byte(" "))
	used, err := strconv.ParseInt(string(first), 10, 64)
	return time.Duration(used), err
}

func readStatement(pid int) (statement, bool) {
	var buf [1280]byte
	file := target.ProcFile{Path: fmt.Sprintf("/proc/%d/stat", pid)}
	defer file.Close()
	text, _ := file.Read(buf[:])
	return parseStatement(text)
}
