package inject

import (
	"math/rand/v2"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

const redZone = 128

// borrow sends a stopped thread into the stub that loads a library.
func (prog *program) borrow(s *target.Stopped, status target.Status, box *mailbox) error {
	entry, err := prog.placeStub(s.TID, stub, prog.permanentModules())
	if err != nil {
		return err
	}
	var f frame
	f.Mailbox, f.MailboxSize, f.Nonce = box.addr, box.size, box.nonce
	f.ErrnoLocation, f.PthreadCreate, f.PthreadDetach = prog.errnoLocation, prog.pthreadCreate, prog.pthreadDetach
	// A program with one thread does not expect another to open files or hold the loader's lock while it forks.
	if status.Number("Threads") == 1 {
		f.Join = 1
	}
	return divert(s, status, entry, encode(&f), prog.blockable())
}

// divert sends a stopped thread to entry, with a frame of head and a resumption. Until the one register write, only
// memory that nothing uses has changed; after it, the thread needs nothing more from us.
func divert(s *target.Stopped, status target.Status, entry uint64, head []byte, blockable uint64) error {
	f := resumptionOf(s.Raw)
	// Blocking a signal that is ignored would queue it, and wake other threads for nothing.
	f.Blocked = status.Bits("SigCgt") & blockable
	mask := status.Bits("SigBlk")
	if !hasTemporaryMask(&s.Raw) {
		f.PreBlocked = f.Blocked &^ mask
	}

	const directionFlag, alignmentCheck = 1 << 10, 1 << 18
	regs := s.Raw
	regs.Rip, regs.Orig_rax = entry, ^uint64(0) // no system call for the kernel to restart
	whole := slices.Concat(head, encode(&f))
	regs.Rsp -= redZone + uint64(len(whole))
	regs.Eflags &^= directionFlag | alignmentCheck
	if write(s.TID, regs.Rsp, whole) != nil {
		return smallStack
	}
	if unix.PtraceSetRegs(s.TID, &regs) != nil {
		return target.ErrGone
	}
	// The stub blocks these itself, but a signal that is pending already would be handled before it could, and
	// then fail to end the thread's wait.
	if f.PreBlocked != 0 {
		mask |= f.PreBlocked
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SETSIGMASK, uintptr(s.TID), wordSize, uintptr(unsafe.Pointer(&mask)), 0, 0)
	}
	return nil
}

// resumptionOf returns what resumes the thread as the kernel would have, restarting its system call.
func resumptionOf(r unix.PtraceRegs) resumption {
	f := resumption{Mark: ResumeMark}
	if interrupted(&r) {
		r.Rip -= uint64(len(syscallInstruction))
		reason := int64(r.Rax)
		r.Rax = r.Orig_rax
		switch reason {
		case restartSys:
			f.Interruption = unlessSARestart
		case restartNoIntr:
			f.Interruption = never
		case restartNoHand:
			f.Interruption = byAnyHandler
		case restartByBlock:
			f.Interruption, r.Rax = byAnyHandler, unix.SYS_RESTART_SYSCALL
		}
	}
	f.Registers = [...]uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15}
	f.Flags, f.PC = r.Eflags, r.Rip
	return f
}

// hasTemporaryMask reports whether the thread is in a call that swaps its signal mask, and has yet to swap it back.
func hasTemporaryMask(r *unix.PtraceRegs) bool {
	switch r.Orig_rax {
	case unix.SYS_PPOLL:
		return r.R10 != 0
	case unix.SYS_PSELECT6:
		return r.R9 != 0
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_IO_URING_ENTER:
		return r.R8 != 0
	}
	return r.Orig_rax == unix.SYS_RT_SIGSUSPEND || r.Orig_rax == unix.SYS_IO_PGETEVENTS
}

// blockable returns every signal but faults, and the one with which the C library reaches all threads for setuid.
func (prog *program) blockable() uint64 {
	broadcast := unix.Signal(33)
	if prog.musl {
		broadcast = 34
	}
	all := ^uint64(0)
	for _, signal := range []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS, broadcast} {
		all &^= 1 << (signal - 1)
	}
	return all
}

// FreeAddress picks a random place in the largest hole of an address space, gigabytes from what grows into it.
func FreeAddress(mappings []target.Mapping) uint64 {
	const userEnd, margin, spread = 1 << 47, 64 << 30, 64 << 30
	var previous, size, end uint64
	for _, m := range mappings {
		if m.Start < userEnd && m.Start-previous > size {
			size, end = m.Start-previous, m.Start
		}
		previous = m.End
	}
	return (end - min(size/2, margin+rand.Uint64N(spread))) &^ (pageSize - 1)
}
