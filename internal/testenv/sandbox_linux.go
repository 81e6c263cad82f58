package testenv

import (
	"fmt"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Forbid makes system calls fail in this program as they do under Docker's default filter.
func Forbid(calls ...uint32) error {
	if len(calls) == 0 {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return forbid(calls, unix.SECCOMP_FILTER_FLAG_TSYNC)
}

// StartSandboxed starts cmd with perf events and eBPF forbidden.
func StartSandboxed(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // the filter is this thread's, and its children's
		err := forbid([]uint32{unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN}, 0)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		select {} // the end of the thread would count as that of cmd's parent
	}()
	return <-started
}

func forbid(calls []uint32, flags uintptr) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("seccomp: %w", errno)
	}
	return nil
}
