//go:build amd64 || arm64

package inject

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// A hazard is why a thread cannot be borrowed at this moment. It completes "a thread …".
type hazard string

func (h hazard) Error() string { return "a thread " + string(h) }

const (
	inRuntime    hazard = "is inside the C library, the loader or the allocator"
	inHandler    hazard = "is in a signal handler"
	inStub       hazard = "is in injected code"
	inTransfer   hazard = "waits in a system call that cannot be interrupted safely"
	inSequence   hazard = "is in a restartable sequence"
	foreignStack hazard = "runs on a stack that is not its own"
	smallStack   hazard = "has little stack left"
	notPthread   hazard = "is not known to the C library, as after vfork"
	signalled    hazard = "is stopped or taking a signal"
	noPath       hazard = "has a stack that cannot be unwound"
	stale        hazard = "runs code that was mapped a moment ago"
)

// A waitKind says what a blocked system call waits for, best to borrow first.
type waitKind int

const (
	forEvent  waitKind = iota // resumes exactly
	forFutex                  // a condition, a semaphore, or a lock of the application
	running                   // not blocked
	forInput                  // resumes with its whole timeout, if it has one
	forLock                   // the futex call that the C library's own locks use, though not only they
	forOthers                 // a stop may cut a transfer short
)

func kindOfWait(call int, args [6]uint64) waitKind {
	const futexCommand, futexWait, futexWaitBitset = 0x7f, 0, 9
	switch call {
	case unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP,
		unix.SYS_RT_SIGSUSPEND, unix.SYS_WAIT4, unix.SYS_WAITID:
		return forEvent
	case unix.SYS_RESTART_SYSCALL: // a timed wait, which the C library's locks never are
		return forEvent
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_EPOLL_PWAIT,
		unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_IO_URING_ENTER, unix.SYS_MSGRCV, unix.SYS_FLOCK,
		unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_MQ_TIMEDRECEIVE:
		return forInput
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		if !(target.Blocked{Call: call, Args: args}).InTransfer() {
			return forInput
		}
	case unix.SYS_FUTEX:
		switch args[1] & futexCommand {
		case futexWaitBitset:
			return forFutex
		case futexWait:
			return forLock
		}
	}
	if kind, ok := oldWaits[call]; ok {
		return kind
	}
	return forOthers
}

// judge returns nil if the stopped thread may call into the C library now.
func (prog *program) judge(t *thread, status target.Status) error {
	if t.Signalled {
		return signalled
	}
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	var walker unwind.Walker
	frames, cut := walker.Walk(&unwind.Snapshot{Regs: regs, Live: prog.process, Stopped: true}, prog, nil)
	for _, f := range frames {
		switch m := prog.module(f.PC); {
		case m == nil:
			return stale
		case f.Signal:
			return inHandler
		case f.PC >= m.codeEnd || strings.HasPrefix(m.mapping.Path, "/memfd:xtop-") && m.elf == nil:
			return inStub
		}
	}
	switch {
	case cut == recorder.CutUnknownCode:
		return stale
	case cut != recorder.Complete:
		return noPath
	}
	if err := prog.judgeStack(t, frames); err != nil {
		return err
	}
	if err := prog.judgeLocks(t, frames[:len(frames)-1]); err != nil {
		return err
	}
	if prog.pthreadCreate != 0 && !prog.knowsThread(t, status) { // without libpthread, no id is kept
		return notPthread
	}
	if prog.inRestartableSequence(t) {
		return inSequence
	}
	return nil
}

// judgeLocks allows the C library in two places: starting the thread, and waiting on the application's behalf.
// Anywhere else it may hold a lock. frames lacks the root.
func (prog *program) judgeLocks(t *thread, frames []unwind.Frame) error {
	const maxStartFrames, contendedLock = 2, 2
	isLibc := func(f unwind.Frame) bool { return prog.module(f.PC).role == cLibrary }
	waitFrames := 0
	for ; len(frames) > 0 && isLibc(frames[0]); frames = frames[1:] {
		waitFrames++
	}
	for range maxStartFrames {
		if last := len(frames) - 1; last >= 0 && isLibc(frames[last]) {
			frames = frames[:last]
		}
	}
	if slices.ContainsFunc(frames, func(f unwind.Frame) bool { return prog.module(f.PC).role != application }) {
		return inRuntime
	}
	kind := running
	if prog.restartsElsewhere(t) {
		return inTransfer
	} else if t.waits {
		kind = kindOfWait(t.call, t.args)
	}
	var safe bool
	switch kind {
	case forEvent:
		safe = true
	case forInput: // under fgets it holds a stream's lock, which matters only if this thread is to run dlopen
		safe = prog.pthreadCreate != 0 || waitFrames <= 1
	case forFutex:
		safe = !prog.ownMalloc
	case forLock:
		safe = !prog.ownMalloc && (waitFrames == 0 || waitFrames == 1 && t.args[2] != contendedLock)
	case running, forOthers:
		safe = !prog.ownMalloc && waitFrames == 0
	}
	if !safe {
		return inRuntime
	}
	return nil
}

// judgeStack requires the stack that the thread began on, with room to spare. A coroutine's may lie anywhere, even
// in a frame of the real one, but its root is neither _start nor clone.
func (prog *program) judgeStack(t *thread, frames []unwind.Frame) error {
	const startCode = 64
	root := frames[len(frames)-1]
	m := prog.module(root.PC)
	unmarked := prog.musl && !muslMarksRoots // it has no coroutines either
	marked := bytes.Contains(prog.read(root.PC-startCode, startCode), []byte(clearFramePointer)) || root.PC-startCode < m.mapping.Start
	if m.elf == nil || !marked && !unmarked {
		return foreignStack
	}
	stack := prog.mapping(root.SP)
	var room uint64
	switch atEntry := root.PC-(m.elf.Entry+m.region.Bias) < startCode; {
	case stack.End == 0:
		return stale
	case (atEntry && m.role == application || unmarked && m.role == cLibrary) && stack.Contains(prog.randomAt):
		const maxGrowth = 8 << 20 // trusted even when there is no limit
		size := min(softLimit(prog.process, "Max stack size"), max(maxGrowth, stack.End-stack.Start))
		if used := stack.End - t.sp; used < size {
			room = size - used
		}
	case m.role == cLibrary && stack.Contains(t.pointer) && stack.Contains(t.sp):
		room = t.sp - stack.Start
	default:
		return foreignStack
	}
	need := uint64(64 << 10) // every vector register, a signal frame and pthread_create
	if prog.pthreadCreate == 0 {
		need = 512 << 10
	}
	if room < need {
		return smallStack
	}
	return nil
}

// knowsThread reports whether the thread's control block holds its id. A vfork child has its parent's block.
func (prog *program) knowsThread(t *thread, status target.Status) bool {
	id := t.TID
	if ids := strings.Fields(status.Field("NSpid")); len(ids) > 0 {
		id, _ = strconv.Atoi(ids[len(ids)-1])
	}
	for field := range slices.Chunk(prog.read(t.pointer-controlBelow, controlSize), 4) {
		if len(field) == 4 && int(binary.LittleEndian.Uint32(field)) == id {
			return true
		}
	}
	return false
}

// inRestartableSequence reports whether the kernel is about to abort an rseq critical section. If we moved the
// thread first it would not, and the thread would later finish a section that had been preempted.
func (prog *program) inRestartableSequence(t *thread) bool {
	var config struct{ area, _, _ uint64 }
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_RSEQ_CONFIGURATION, uintptr(t.TID), unsafe.Sizeof(config), uintptr(unsafe.Pointer(&config)), 0, 0)
	if errno != 0 || config.area == 0 {
		return false
	}
	section := prog.word(config.area + 8)
	return section != 0 && t.pc-prog.word(section+8) < prog.word(section+16)
}

// read returns as many of the bytes at addr as can be read.
func (prog *program) read(addr uint64, size int) []byte {
	b := make([]byte, size)
	n, _ := prog.process.ReadMemory(b, addr)
	return b[:n]
}

func (prog *program) word(addr uint64) uint64 {
	var b [wordSize]byte
	_, _ = prog.process.ReadMemory(b[:], addr)
	return binary.LittleEndian.Uint64(b[:])
}
