//go:build amd64 || arm64

package inject

import (
	"math/rand/v2"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// A thread is a stopped one, in terms that suit every processor.
type thread struct {
	*target.Stopped
	pc, sp    uint64
	pointer   uint64 // to its own storage
	goroutine uint64 // if it runs Go
	// call is the system call that it is in, or has just left; and waits says that the kernel will restart it, at next.
	call  int
	args  [6]uint64
	waits bool
	next  uint64 // the address after the call's instruction
}

// borrow sends a stopped thread into the stub that loads a library.
func (prog *program) borrow(t *thread, status target.Status, box *mailbox) error {
	entry, err := prog.placeStub(t.TID, stub, prog.permanentModules())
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
	return t.divert(status, entry, func(uint64) []byte { return encode(&f) }, prog.blockable())
}

// divert sends the thread to entry, with a frame of a head, which is told its address, and a resumption. Until the one
// register write, only memory that nothing uses has changed; after it, the thread needs nothing more from us.
func (t *thread) divert(status target.Status, entry uint64, head func(addr uint64) []byte, blockable uint64) error {
	// Blocking a signal that is ignored would queue it, and wake other threads for nothing.
	h, mask := holding{Blocked: status.Bits("SigCgt") & blockable}, status.Bits("SigBlk")
	if !t.hasTemporaryMask() {
		h.PreBlocked = h.Blocked &^ mask
	}
	back, err := t.resumption(h)
	if err != nil {
		return err
	}
	backAt := (t.sp - redZone - uint64(len(back))) &^ (resumptionAlign - 1)
	at := backAt - uint64(len(head(0)))
	if write(t.TID, at, slices.Concat(head(at), back)) != nil {
		return smallStack
	}
	if t.enter(entry, at, backAt) != nil {
		return target.ErrGone
	}
	// The stub blocks these itself, but a signal that is pending already would be handled before it could, and
	// then fail to end the thread's wait.
	if h.PreBlocked != 0 {
		mask |= h.PreBlocked
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SETSIGMASK, uintptr(t.TID), wordSize, uintptr(unsafe.Pointer(&mask)), 0, 0)
	}
	return nil
}

// hasTemporaryMask reports whether the thread is in a call that swaps its signal mask, and has yet to swap it back.
func (t *thread) hasTemporaryMask() bool {
	switch t.call {
	case unix.SYS_PPOLL:
		return t.args[3] != 0
	case unix.SYS_PSELECT6:
		return t.args[5] != 0
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_IO_URING_ENTER:
		return t.args[4] != 0
	}
	return t.call == unix.SYS_RT_SIGSUSPEND || t.call == unix.SYS_IO_PGETEVENTS
}

// restartsElsewhere reports a wait that was entered by another instruction than the usual one.
func (prog *program) restartsElsewhere(t *thread) bool {
	size := len(syscallInstruction)
	return t.waits && string(prog.read(t.next-uint64(size), size)) != syscallInstruction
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
	const margin, spread = 64 << 30, 64 << 30
	var previous, size, end uint64
	for _, m := range mappings {
		if m.Start < userEnd && m.Start-previous > size {
			size, end = m.Start-previous, m.Start
		}
		previous = m.End
	}
	return (end - min(size/2, margin+rand.Uint64N(spread))) &^ (largestPage - 1)
}
