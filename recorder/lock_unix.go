//go:build unix

package recorder

import (
	"errors"
	"os"
	"syscall"
)

// markInUse tells other processes that f is being written, until it is closed.
func markInUse(f *os.File) {
	_ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) // not every file system has locks
}

func inUse(f *os.File) bool {
	return errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
