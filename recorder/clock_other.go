//go:build unix && !linux

package recorder

import "golang.org/x/sys/unix"

// Now reads the clock that all events use.
func Now() Time {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // fails only for a bad clock id
	return Time(ts.Nano())
}
