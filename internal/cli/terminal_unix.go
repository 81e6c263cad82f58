//go:build unix

package cli

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// keyboard is the terminal, wherever standard input comes from.
const keyboard = "/dev/tty"

func inForeground() bool {
	tty, err := os.Open(keyboard)
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
