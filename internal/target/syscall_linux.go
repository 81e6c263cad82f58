package target

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Blocked reads where a thread waits in the kernel, without disturbing it. A running thread gives the zero value.
func (p *Process) Blocked(tid int) (Blocked, error) {
	f := ProcFile{Path: fmt.Sprintf("/proc/%d/task/%d/syscall", p.PID, tid)}
	defer f.Close()
	var buf [256]byte // nine numbers
	text, err := f.Read(buf[:])
	return parseBlocked(string(text)), err
}

// InTransfer reports whether the call may have moved some of its bytes. A stop makes such a call return early,
// with a short count, and cannot be undone.
func (b Blocked) InTransfer() bool {
	switch b.Call {
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITEV2, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG,
		unix.SYS_SENDFILE, unix.SYS_SPLICE, unix.SYS_RECVMMSG:
		return true
	case unix.SYS_RECVFROM:
		return b.Args[3]&unix.MSG_WAITALL != 0
	case unix.SYS_RECVMSG:
		return b.Args[2]&unix.MSG_WAITALL != 0
	}
	return false
}
