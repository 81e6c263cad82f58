package target

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// WaitExit blocks until the process has ended, or ctx has, and collects nothing.
//
// The parent of a process that may be stopped calls it before exec.Cmd.Wait: the kernel reports a stop to any
// wait in the tracer's program, which would take it for the process's end.
func (p *Process) WaitExit(ctx context.Context) error {
	if fd, err := unix.PidfdOpen(p.PID, 0); err == nil {
		_ = unix.SetNonblock(fd, true)
		file := os.NewFile(uintptr(fd), "pidfd")
		defer file.Close()
		defer context.AfterFunc(ctx, func() { _ = file.SetReadDeadline(time.Now()) })()
		if conn, err := file.SyscallConn(); err == nil {
			_ = conn.Read(func(uintptr) bool { return !p.Alive() })
		}
	}
	return p.pollExit(ctx) // there is no pidfd before Linux 5.3
}
