//go:build unix

package nameless

import (
	"os"

	"golang.org/x/sys/unix"
)

func create(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "xtop-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Again returns another handle on the file, which then lasts until both are closed.
func Again(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
