//go:build amd64 || arm64

package inject

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
	"xtop/internal/target"
)

// inNetworkOf calls do in the process's network namespace, to which the names of abstract sockets belong.
func inNetworkOf(p *target.Process, do func() error) error {
	const ownPath = "/proc/thread-self/ns/net"
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, _ := os.Readlink(ownPath)
	if theirs, err := os.Readlink(p.Path("ns/net")); err != nil || theirs == ours {
		return do()
	}
	own, err := os.Open(ownPath)
	if err != nil {
		return err
	}
	defer own.Close()
	other, err := os.Open(p.Path("ns/net"))
	if err != nil {
		return err
	}
	defer other.Close()
	if err := unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err != nil {
		return fault.New("Run xtop as root, or inside its container", "pid %d has a network namespace of its own: %w", p.PID, err)
	}
	defer func() {
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) != nil {
			runtime.LockOSThread() // so that no other goroutine gets this thread
		}
	}()
	return do()
}
