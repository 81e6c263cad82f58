package target

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/unwind"
)

var errNoStops error

const (
	codeSegment64 = 0x33
	close32       = 6 // the call's number in a 32-bit program
	// With ERESTARTNOHAND as a call's result, the kernel runs the call again unless a signal handler runs first.
	restartUnlessHandled = 514
)

// capture reads the registers, and at once undoes the EINTR that the stop has caused in calls such as epoll_wait:
// until then, the death of xtop would let it through.
func (s *Stopped) capture() error {
	r := &s.Raw
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGS, uintptr(s.TID), 0, uintptr(unsafe.Pointer(r)), 0, 0); errno != 0 {
		return errno
	}
	result, closing := int64(r.Rax), r.Orig_rax == unix.SYS_CLOSE
	if r.Cs != codeSegment64 {
		result, closing = int64(int32(r.Rax)), r.Orig_rax == close32
	}
	// An interrupted close has released its descriptor, and must not run twice.
	if int32(r.Orig_rax) < 0 || result != -int64(unix.EINTR) || closing {
		return nil
	}
	result = -restartUnlessHandled
	r.Rax = uint64(result)
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_POKEUSR, uintptr(s.TID), unsafe.Offsetof(r.Rax), uintptr(r.Rax), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// InCall reports whether the thread has been taken out of a system call, which the kernel will restart.
func (s *Stopped) InCall() bool {
	const restartSys, restartByBlock = 512, 516
	reason := -int64(s.Raw.Rax)
	return int64(s.Raw.Orig_rax) >= 0 && (restartSys <= reason && reason <= restartUnlessHandled || reason == restartByBlock)
}

// Regs returns the thread's general registers.
func (s *Stopped) Regs() (unwind.Regs, error) {
	r := &s.Raw
	if r.Cs != codeSegment64 {
		return unwind.Regs{}, fmt.Errorf("thread %d runs 32-bit code: %w", s.TID, errors.ErrUnsupported)
	}
	return unwind.Regs{PC: r.Rip, R: [32]uint64{
		r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15,
	}}, nil
}
