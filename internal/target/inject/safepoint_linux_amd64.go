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

// The results with which the kernel marks a call that it will restart.
const (
	restartSys     = -512
	restartNoIntr  = -513
	restartNoHand  = -514
	restartByBlock = -516
)

func interrupted(r *unix.PtraceRegs) bool { return (&target.Stopped{Raw: *r}).InCall() }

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
	case unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_SELECT, unix.SYS_PSELECT6, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP,
		unix.SYS_PAUSE, unix.SYS_RT_SIGSUSPEND, unix.SYS_WAIT4, unix.SYS_WAITID:
		return forEvent
	case unix.SYS_RESTART_SYSCALL: // a timed wait, which the C library's locks never are
		return forEvent
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT,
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
	return forOthers
}

// judge returns nil if the stopped thread may call into the C library now.
func (prog *program) judge(s *target.Stopped, status target.Status) error {
	if s.Signalled {
		return signalled
	}
	regs, err := s.Regs()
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
	if err := prog.judgeStack(&s.Raw, frames); err != nil {
		return err
	}
	if err := prog.judgeLocks(&s.Raw, frames[:len(frames)-1]); err != nil {
		return err
	}
	if prog.pthreadCreate != 0 && !prog.knowsThread(s, status) { // without libpthread, no id is kept
		return notPthread
	}
	if prog.inRestartableSequence(s) {
		return inSequence
	}
	return nil
}

// judgeLocks allows the C library in two places: starting the thread, and waiting on the application's behalf.
// Anywhere else it may hold a lock. frames lacks the root.
func (prog *program) judgeLocks(r *unix.PtraceRegs, frames []unwind.Frame) error {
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
	if interrupted(r) {
		kind = kindOfWait(int(r.Orig_rax), [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9})
		if !bytes.Equal(prog.read(r.Rip-2, 2), syscallInstruction) {
			return inTransfer
		}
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
		safe = !prog.ownMalloc && (waitFrames == 0 || waitFrames == 1 && r.Rdx != contendedLock)
	case running, forOthers:
		safe = !prog.ownMalloc && waitFrames == 0
	}
	if !safe {
		return inRuntime
	}
	return nil
}

var (
	syscallInstruction = []byte{0x0f, 0x05}
	clearFramePointer  = []byte{0x31, 0xed} // xor %ebp, %ebp: the ABI's mark of an outermost frame
)

// judgeStack requires the stack that the thread began on, with room to spare. A coroutine's may lie anywhere, even
// in a frame of the real one, but its root is neither _start nor clone.
func (prog *program) judgeStack(r *unix.PtraceRegs, frames []unwind.Frame) error {
	const startCode = 64
	root := frames[len(frames)-1]
	m := prog.module(root.PC)
	if m.elf == nil || !bytes.Contains(prog.read(root.PC-startCode, startCode), clearFramePointer) && root.PC-startCode >= m.mapping.Start {
		return foreignStack
	}
	stack := prog.mapping(root.SP)
	var room uint64
	switch atEntry := root.PC-(m.elf.Entry+m.region.Bias) < startCode; {
	case stack.End == 0:
		return stale
	case atEntry && m.role == application && stack.Contains(prog.randomAt):
		const maxGrowth = 8 << 20 // trusted even when there is no limit
		size := min(softLimit(prog.process, "Max stack size"), max(maxGrowth, stack.End-stack.Start))
		if used := stack.End - r.Rsp; used < size {
			room = size - used
		}
	case m.role == cLibrary && stack.Contains(r.Fs_base) && stack.Contains(r.Rsp):
		room = r.Rsp - stack.Start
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
func (prog *program) knowsThread(s *target.Stopped, status target.Status) bool {
	const searched = 0x2e0 // glibc keeps the id at 0x2d0, musl before 0x40
	id := s.TID
	if ids := strings.Fields(status.Field("NSpid")); len(ids) > 0 {
		id, _ = strconv.Atoi(ids[len(ids)-1])
	}
	for field := range slices.Chunk(prog.read(s.Raw.Fs_base, searched), 4) {
		if len(field) == 4 && int(binary.LittleEndian.Uint32(field)) == id {
			return true
		}
	}
	return false
}

// inRestartableSequence reports whether the kernel is about to abort an rseq critical section. If we moved the
// thread first it would not, and the thread would later finish a section that had been preempted.
func (prog *program) inRestartableSequence(s *target.Stopped) bool {
	var config struct{ area, _, _ uint64 }
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_RSEQ_CONFIGURATION, uintptr(s.TID), unsafe.Sizeof(config), uintptr(unsafe.Pointer(&config)), 0, 0)
	if errno != 0 || config.area == 0 {
		return false
	}
	section := prog.word(config.area + 8)
	return section != 0 && s.Raw.Rip-prog.word(section+8) < prog.word(section+16)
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
