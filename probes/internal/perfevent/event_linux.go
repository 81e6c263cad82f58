package perfevent

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
)

// OnlineCPUs lists the CPUs that run.
func OnlineCPUs() ([]int, error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, fault.New("Mount /sys", "list the CPUs: %w", err)
	}
	return parseCPUs(string(text))
}

// Timer describes an event that fires each period of CPU time. It needs no hardware counter, which few VMs have.
func Timer(period time.Duration) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Type:    unix.PERF_TYPE_SOFTWARE,
		Config:  unix.PERF_COUNT_SW_CPU_CLOCK,
		Size:    uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample:  uint64(period),
		Bits:    unix.PerfBitUseClockID | unix.PerfBitExcludeIdle,
		Clockid: unix.CLOCK_MONOTONIC,
	}
}

// Open opens an event on a thread, a CPU or both; -1 is any.
func Open(attr unix.PerfEventAttr, tid, cpu int) (int, error) {
	return unix.PerfEventOpen(&attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

// Explain gives an error from Open its cause and remedy. p may be nil.
func Explain(err error, p *target.Process) error {
	why := err.Error()
	switch {
	case errors.Is(err, unix.EMFILE):
		return fault.New("Raise the limit with: ulimit -n", "open perf events: %w", err)
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENOENT):
		return fault.New("Run the target outside its sandbox", "this kernel has no perf events: %w", err)
	case errors.Is(err, os.ErrPermission):
		why = Refusal(err)
	}
	return &fault.Error{Cause: refused{fmt.Sprintf("the kernel refused CPU sampling (%s)", why), err}, Remedy: collect.TrySudo(p)}
}

// Refusal says why Open was not permitted.
func Refusal(err error) string {
	return refusal(collect.Setting("perf_event_paranoid"), errors.Is(err, unix.EPERM))
}

// refusal names what forbids perf events. The kernel's own checks answer EACCES, and Docker's filter EPERM.
func refusal(paranoid string, eperm bool) string {
	if level, err := strconv.Atoi(paranoid); err != nil || level <= 2 && eperm {
		return "a seccomp filter or security module forbids perf events"
	}
	return "perf_event_paranoid is " + paranoid
}

// refused keeps an errno for errors.Is without repeating its text.
type refused struct {
	text  string
	errno error
}

func (r refused) Error() string { return r.text }
func (r refused) Unwrap() error { return r.errno }
