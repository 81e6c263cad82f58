//go:build unix

package convert

import (
	"os"

	"golang.org/x/sys/unix"
)

// awaitWriter gives a pipe's writer, which may have been started at the same time, a moment to open it. Until one has,
// the pipe reads as empty.
func awaitWriter(file *os.File) {
	const polls, millisecondsEach = 20, 100
	pipe := int(file.Fd())
	for range polls {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}, millisecondsEach); ready > 0 {
			break
		}
	}
	_ = unix.SetNonblock(pipe, false) // not every system lets Go poll one
}
