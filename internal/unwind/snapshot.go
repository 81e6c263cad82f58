// Package unwind turns a thread's registers and stack bytes into its call path.
package unwind

// Regs holds a thread's general registers.
type Regs struct {
	PC uint64
	// R is indexed by DWARF register number. On x86-64: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
	// On arm64: x0 to x30, sp.
	R [32]uint64
}

// The places in Regs.R of the stack pointer, the frame pointer, and a call's first two arguments.
const (
	SP     = regSP
	FP     = regFP
	First  = regFirst
	Second = regSecond
)

// KernelRegs takes the words of Linux's struct pt_regs.
func KernelRegs(words []uint64) (regs Regs) {
	var all [KernelWords]uint64
	copy(all[:], words)
	for i, reg := range hitRegs {
		regs.R[reg] = all[i]
	}
	regs.PC, regs.R[regSP] = all[kernelPC], all[kernelSP]
	return regs
}

// A Range is a copy of some of the target's memory.
type Range struct {
	Addr uint64
	Data []byte
}

// Memory reads a process's address space.
type Memory interface {
	// ReadMemory fills b from addr. It returns the number of bytes read, and an error if that is not len(b).
	ReadMemory(b []byte, addr uint64) (int, error)
}

// A Thread is Memory that can also tell of the snapshot's thread as it is now.
type Thread interface {
	Memory
	BlockedSignals() (mask uint64, ok bool)
}

// A Snapshot is a thread at one instant.
type Snapshot struct {
	Regs   Regs
	Ranges []Range
	// Live, when not nil, serves reads beyond Ranges. Unless Stopped is set the thread has run on since, so
	// what is read there is kept only if it joins the copy.
	Live    Memory
	Stopped bool
	// Chain, if known, is the return addresses that the frame pointers led to at that instant, innermost first.
	Chain []uint64
}

// A Frame is one native call.
type Frame struct {
	// PC is the running instruction in a leaf or an interrupted frame, and otherwise lies inside the call
	// instruction: the return address minus one.
	PC uint64
	// The frame's locals lie from SP up to CFA, its caller's stack pointer. CFA is 0 where the stack is cut.
	SP, CFA uint64
	// Signal marks the trampoline between a signal handler and the code that it interrupted.
	Signal bool
}
