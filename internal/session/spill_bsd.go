//go:build darwin || freebsd

package session

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func drawbackOf(system *unix.Statfs_t) string {
	switch {
	case unix.ByteSliceToString(system.Fstypename[:]) == "tmpfs":
		return "in memory"
	case system.Flags&unix.MNT_LOCAL == 0:
		return "on a network file system"
	}
	return ""
}

func createNameless(string) (*os.File, error) { return nil, errors.ErrUnsupported }
