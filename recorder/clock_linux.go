package recorder

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/timens"
)

var lead = timens.Lead("/proc/self")

// Now reads the clock that all events use. The call is raw because an ordinary one wakes the Go runtime's monitor
// thread, which would cost each sample more than its unwinding does.
func Now() Time {
	var ts unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&ts)), 0) // fails only for a bad clock id
	return Time(ts.Nano()).Add(-lead)
}
