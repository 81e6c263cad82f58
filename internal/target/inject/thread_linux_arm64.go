package inject

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/a64"
	"xtop/internal/target"
)

var (
	//go:embed stub/arm64.bin
	stub []byte
	//go:embed stub/map_arm64.bin
	mapStub []byte
)

const (
	auditArch       = unix.AUDIT_ARCH_AARCH64
	userEnd         = 1 << 48
	largestPage     = 64 << 10
	redZone         = 32 // Go keeps a few words below its stack pointer
	resumptionAlign = 16

	// A thread's control block ends at its pointer. glibc's has under 2 kB.
	controlBelow, controlSize = 0x800, 0x800

	syscallInstruction = "\x01\x00\x00\xd4"
	clearFramePointer  = "\x1d\x00\x80\xd2" // mov x29, #0: the ABI's mark of an outermost frame
	muslMarksRoots     = false
)

// The kernel's sets of registers.
const vectorSet, pointerSet, scalableSet, streamingSet, shadowStackSet = 2, 0x401, 0x405, 0x40b, 0x410

const longVectors hazard = "is using the matrix unit, or vectors of over 512 bits"

var (
	resumeCalls = []systemCall{{unix.SYS_RT_SIGRETURN, "rt_sigreturn"}}
	fileCalls   = []systemCall{{unix.SYS_READLINKAT, "readlinkat"}, {unix.SYS_FSTATAT, "newfstatat"}}
	oldWaits    map[int]waitKind
)

// checkProcessor has nothing to go by: only a stopped thread shows its shadow stack.
func checkProcessor(*target.Process, target.Status) error { return nil }

func threadOf(s *target.Stopped) *thread {
	r := &s.Raw
	t := &thread{
		Stopped: s, pc: r.Pc, sp: r.Sp, goroutine: r.Regs[28],
		call: int(r.Regs[a64.CallNumber]), args: [6]uint64(r.Regs[:]), waits: s.InCall(), next: r.Pc + a64.Size,
	}
	t.pointer = binary.LittleEndian.Uint64(t.registers(pointerSet, wordSize))
	return t
}

// registers returns the start of a set, or zeros if this processor lacks it.
func (t *thread) registers(set uintptr, size int) []byte {
	b := make([]byte, size)
	_, _ = t.RegisterSet(unix.PTRACE_GETREGSET, set, b)
	return b
}

// A resumption mirrors stub/arm64.h, and the record of the kernel's that follows it.
type resumption struct {
	holding
	Sleeps     uint64
	_          [3]uint64
	StackFlags uint64
	_          [19]uint64
	Registers  unix.PtraceRegs
	_          uint64

	Vectors recordHead
	Control [8]byte
	V       [512]byte
}

type recordHead struct{ Magic, Size uint32 }

// resumption returns what resumes the thread as the kernel would have, restarting its system call.
func (t *thread) resumption(h holding) ([]byte, error) {
	const vectorsMagic, vectorsSize, noChange = 0x46508001, 528, 0x7f // flags that sigaltstack refuses
	if t.registers(shadowStackSet, 3*wordSize)[0]&1 != 0 {
		return nil, fmt.Errorf("thread %d runs with a shadow stack: %w", t.TID, errors.ErrUnsupported)
	}
	f := resumption{holding: h, StackFlags: noChange, Registers: t.Raw, Vectors: recordHead{vectorsMagic, vectorsSize}}
	vectors := t.registers(vectorSet, vectorsSize)
	copy(f.Control[:], vectors[copy(f.V[:], vectors):])
	var scalable []byte
	var err error
	if t.waits { // which discards the rest of the vectors
		if f.Interruption = t.interruption(); t.sleeps() {
			f.Interruption, f.Sleeps = byAnyHandler, 1
		}
	} else {
		scalable, err = t.scalableRecord()
	}
	return slices.Concat(encode(&f), scalable, make([]byte, 2*wordSize)), err
}

// scalableRecord returns SVE's registers as a signal frame has them, if they are in use.
func (t *thread) scalableRecord() ([]byte, error) {
	const magic, headSize, lengthAt, flagsAt, inUse, longest = 0x53564501, 16, 8, 12, 1, 64
	head := t.registers(scalableSet, headSize)
	length := int(binary.LittleEndian.Uint16(head[lengthAt:]))
	switch {
	case t.registers(streamingSet, headSize)[flagsAt]&inUse != 0, head[flagsAt]&inUse != 0 && length > longest:
		return nil, longVectors
	case head[flagsAt]&inUse == 0:
		return nil, nil
	}
	size := (headSize + 32*length + 17*length/8 + 15) &^ 15 // the vectors, 16 predicates and the first-fault register
	record := t.registers(scalableSet, size)
	copy(record, encode([]uint32{magic, uint32(size), uint32(length), 0}))
	return record, nil
}

// sleeps reports whether the kernel keeps the call's deadline, and would go on with restart_syscall. It does not show
// that, or what a handler would make of the call, so both are told from the call.
func (t *thread) sleeps() bool {
	const futexCommand, futexWait = 0x7f, 0
	switch t.call {
	case unix.SYS_CLOCK_NANOSLEEP:
		return t.args[1]&unix.TIMER_ABSTIME == 0
	case unix.SYS_FUTEX:
		return t.args[1]&futexCommand == futexWait && t.args[3] != 0
	}
	return t.call == unix.SYS_NANOSLEEP || t.call == unix.SYS_RESTART_SYSCALL
}

func (t *thread) interruption() interruption {
	switch t.call {
	case unix.SYS_FUTEX:
		if kindOfWait(t.call, t.args) == forOthers {
			return never
		} else if t.args[3] == 0 {
			return unlessSARestart
		}
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_WAIT4,
		unix.SYS_WAITID, unix.SYS_FLOCK, unix.SYS_MQ_TIMEDRECEIVE:
		return unlessSARestart
	default:
		if kindOfWait(t.call, t.args) == forOthers {
			return never
		}
	}
	return byAnyHandler
}

func (t *thread) enter(entry, frame, back uint64) error {
	const branchType = 3 << 10 // of a jump that has yet to land
	regs := t.Raw
	regs.Pc, regs.Sp, regs.Regs[0], regs.Regs[19] = entry, frame&^15, frame, back+uint64(unsafe.Offsetof(resumption{}.Sleeps))+wordSize
	regs.Pstate &^= branchType
	_, err := t.RegisterSet(unix.PTRACE_SETREGSET, unix.NT_PRSTATUS, encode(&regs))
	return err
}

// onGoroutine reports whether the thread is on a Go stack, unless it waits there with 4 kB to spare. Such a stack has no
// guard page, and a running function may write its frame before it moves the stack pointer. The bounds start the g.
func (prog *program) onGoroutine(t *thread) bool {
	const need, largest = 4 << 10, 1 << 30
	low, high := prog.word(t.goroutine), prog.word(t.goroutine+wordSize)
	return low <= t.sp && t.sp < high && high-low <= largest && (!t.waits || t.sp-low < need)
}
