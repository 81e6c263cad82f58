package inject

import (
	_ "embed"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

var (
	//go:embed stub/amd64.bin
	stub []byte
	//go:embed stub/map_amd64.bin
	mapStub []byte
)

const (
	auditArch       = unix.AUDIT_ARCH_X86_64
	userEnd         = 1 << 47
	largestPage     = 4 << 10
	redZone         = 128
	resumptionAlign = 1

	// A thread's control block starts at its pointer. glibc keeps the id at 0x2d0, musl before 0x40.
	controlBelow, controlSize = 0, 0x2e0

	syscallInstruction = "\x0f\x05"
	clearFramePointer  = "\x31\xed" // xor %ebp, %ebp: the ABI's mark of an outermost frame
	muslMarksRoots     = true
)

// The results with which the kernel marks a call that it will restart.
const (
	restartSys     = -512
	restartNoIntr  = -513
	restartNoHand  = -514
	restartByBlock = -516
)

var (
	resumeCalls []systemCall
	fileCalls   = []systemCall{{unix.SYS_OPEN, "open"}, {unix.SYS_READLINK, "readlink"}, {unix.SYS_NEWFSTATAT, "newfstatat"}}
	oldWaits    = map[int]waitKind{unix.SYS_POLL: forEvent, unix.SYS_SELECT: forEvent, unix.SYS_PAUSE: forEvent, unix.SYS_EPOLL_WAIT: forInput}
)

func checkProcessor(p *target.Process, status target.Status) error {
	if !cpu.X86.HasOSXSAVE {
		return unsupported(p, "this processor has no XSAVE")
	}
	if strings.Contains(status.Field("x86_Thread_features"), "shstk") {
		return unsupported(p, "it runs with a shadow stack")
	}
	return nil
}

func threadOf(s *target.Stopped) *thread {
	r := &s.Raw
	return &thread{
		Stopped: s, pc: r.Rip, sp: r.Rsp, pointer: r.Fs_base, goroutine: r.R14,
		call: int(r.Orig_rax), args: [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}, waits: s.InCall(), next: r.Rip,
	}
}

// A resumption mirrors stub/amd64.h.
type resumption struct {
	holding
	Registers       [15]uint64
	Flags, PC, Mark uint64
}

// resumption returns what resumes the thread as the kernel would have, restarting its system call.
func (t *thread) resumption(h holding) ([]byte, error) {
	r, f := t.Raw, resumption{holding: h, Mark: ResumeMark}
	if t.waits {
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
	return encode(&f), nil
}

func (t *thread) enter(entry, frame, _ uint64) error {
	const directionFlag, alignmentCheck = 1 << 10, 1 << 18
	regs := t.Raw
	regs.Rip, regs.Rsp, regs.Orig_rax = entry, frame, ^uint64(0) // no system call for the kernel to restart
	regs.Eflags &^= directionFlag | alignmentCheck
	return unix.PtraceSetRegs(t.TID, &regs)
}

// onGoroutine reports whether the thread is within 2 kB of the end of a Go stack, which has no guard page.
// Go keeps the bounds at the start of its g, and that in r14 and, in an executable, just below the thread pointer.
func (prog *program) onGoroutine(t *thread) bool {
	const need = 2 << 10
	return slices.ContainsFunc([]uint64{t.goroutine, prog.word(t.pointer - wordSize)}, func(g uint64) bool {
		low := prog.word(g)
		return low%1024 == 0 && t.sp-low < need && t.sp < prog.word(g+wordSize)
	})
}
