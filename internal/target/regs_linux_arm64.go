package target

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/a64"
	"xtop/internal/unwind"
)

// By the time that an arm64 thread stops, the kernel has moved it back to the instruction of a call that it will
// restart, and forgotten that it was in one. A call's result takes the register of its first argument.

var errNoStops error

const state32 = 0x10 // of the processor, in a 32-bit program

// RegisterSet reads or writes one of a stopped thread's sets of registers, and returns its size.
func (s *Stopped) RegisterSet(request int, set uintptr, b []byte) (int, error) {
	vector := unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(s.TID), set, uintptr(unsafe.Pointer(&vector)), 0, 0); errno != 0 {
		return 0, errno
	}
	return int(vector.Len), nil
}

func (s *Stopped) rawBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s.Raw)), unsafe.Sizeof(s.Raw))
}

// capture reads the registers, and at once undoes the EINTR that the stop has caused in calls such as epoll_pwait:
// until then, the death of xtop would let it through.
func (s *Stopped) capture() error {
	size, err := s.RegisterSet(unix.PTRACE_GETREGSET, unix.NT_PRSTATUS, s.rawBytes())
	if err != nil {
		return err
	}
	r := &s.Raw
	if size < len(s.rawBytes()) {
		*r = unix.PtraceRegs{Pstate: state32}
	}
	if int64(r.Regs[0]) != -int64(unix.EINTR) || !s.isSyscall(r.Pc-a64.Size) {
		return nil
	}
	first, ok := s.firstArgument()
	if !ok || !s.mayRepeat(first) || s.cameFromHandler() || s.awaitsHandler() {
		return nil
	}
	r.Regs[0], r.Pc = first, r.Pc-a64.Size
	_, err = s.RegisterSet(unix.PTRACE_SETREGSET, unix.NT_PRSTATUS, s.rawBytes())
	return err
}

func (s *Stopped) isSyscall(addr uint64) bool {
	var code [a64.Size]byte
	n, _ := unix.PtracePeekText(s.TID, uintptr(addr), code[:])
	return a64.At(code[:n]) == a64.Syscall
}

// firstArgument returns that of the thread's last system call. Only /proc shows it, and only while the kernel thinks
// that the thread is in one. It does no harm if xtop dies and leaves it thinking so.
func (s *Stopped) firstArgument() (uint64, bool) {
	const callSet = 0x404 // NT_ARM_SYSTEM_CALL
	setCall := func(number uint32) {
		_, _ = s.RegisterSet(unix.PTRACE_SETREGSET, callSet, binary.LittleEndian.AppendUint32(nil, number))
	}
	setCall(uint32(s.Raw.Regs[a64.CallNumber]))
	defer setCall(^uint32(0))
	for range 100 { // it reads "running" until the thread has left its CPU
		text, err := readProc(fmt.Sprintf("/proc/%d/syscall", s.TID))
		if b := parseBlocked(string(text)); b.PC != 0 || err != nil {
			return b.Args[0], err == nil && b.Call >= 0
		}
	}
	return 0, false
}

// mayRepeat reports whether the call is one that a stop fails, and the argument fits it. It would not if the last call
// was really the return from a handler.
func (s *Stopped) mayRepeat(first uint64) bool {
	isFile := func(kind string) bool {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", s.TID, int32(first)))
		return strings.HasPrefix(name, kind)
	}
	switch s.Raw.Regs[a64.CallNumber] {
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		return isFile("anon_inode:[eventpoll]")
	case unix.SYS_IO_URING_ENTER:
		const registeredRing = 1 << 4
		return isFile("anon_inode:[io_uring]") || s.Raw.Regs[3]&registeredRing != 0
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT,
		unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE:
		return isFile("socket:")
	case unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_IO_GETEVENTS:
		_, err := unix.PtracePeekData(s.TID, uintptr(first), make([]byte, 1))
		return err == nil
	case unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP:
		return true
	}
	return false
}

// cameFromHandler reports whether a signal frame with the present registers lies below the stack pointer. Then the
// EINTR is a handler's, or the program has had one here before.
func (s *Stopped) cameFromHandler() bool {
	const frameSize, registersAt = 4688 + 16, 312
	var saved unix.PtraceRegs
	_, err := unix.PtracePeekData(s.TID, uintptr(s.Raw.Sp&^15-frameSize+registersAt), unsafe.Slice((*byte)(unsafe.Pointer(&saved)), unsafe.Sizeof(saved)))
	return err == nil && saved.Regs == s.Raw.Regs && saved.Pc == s.Raw.Pc
}

// awaitsHandler reports whether a handler is about to run, which would have ended the call anyway.
func (s *Stopped) awaitsHandler() bool {
	text, _ := readProc(fmt.Sprintf("/proc/%d/status", s.TID))
	status := Status(text)
	coming := status.Bits("SigPnd") | status.Bits("ShdPnd")
	var info unix.Siginfo
	if s.Signalled && ptrace(unix.PTRACE_GETSIGINFO, s.TID, uintptr(unsafe.Pointer(&info))) == 0 && info.Signo > 0 {
		coming |= 1 << (info.Signo - 1)
	}
	return coming&status.Bits("SigCgt")&^status.Bits("SigBlk") != 0
}

// InCall reports whether the thread's next instruction enters the kernel, as in a call that will be restarted.
func (s *Stopped) InCall() bool { return s.isSyscall(s.Raw.Pc) }

// Regs returns the thread's general registers.
func (s *Stopped) Regs() (regs unwind.Regs, _ error) {
	if s.Raw.Pstate&state32 != 0 {
		return regs, fmt.Errorf("thread %d runs 32-bit code: %w", s.TID, errors.ErrUnsupported)
	}
	copy(regs.R[:], s.Raw.Regs[:])
	regs.PC, regs.R[unwind.SP] = s.Raw.Pc, s.Raw.Sp
	return regs, nil
}
