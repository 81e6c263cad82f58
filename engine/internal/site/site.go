// Package site decides where and how machine code can be hooked. It reads an ELF file and touches no process.
//
// A caller asks a File for points (a function's entry, its returns, a USDT marker, a system call), and then for a
// plan that reaches all the points it wants. A plan is a list of patches that do not overlap. Each patch is built
// for the address of its trampoline, with the caller's code spliced in at every point.
//
// Addresses are the file's own, except in Code, where they are the process's.
package site

import (
	"errors"
	"fmt"
	"slices"
)

// ErrNotFound reports a name that the file does not define.
var ErrNotFound = errors.New("not found")

// A Kind says what is true of a thread at a point.
type Kind uint8

// The kinds of point. At Entry, Return and TailCall the stack pointer has the same value within one call.
const (
	Entry        Kind = iota + 1 // once for each call, with the arguments in place
	Return                       // about to return, with the result in place
	TailCall                     // about to jump to another function, which will return to this one's caller
	Instruction                  // about to run any instruction: a USDT marker, or an offset
	SyscallEnter                 // about to enter the kernel
	SyscallExit                  // back from the kernel
)

// A Point is a place where a hook can run. Points are comparable.
type Point struct {
	Kind Kind
	// Addr is the instruction that runs after the hook. A kernel uprobe there sees the same state.
	Addr uint64
	// Go marks code that runs on a goroutine's stack, under Go's register ABI unless it is assembly.
	Go bool
}

// A Func is a function of the file.
type Func struct {
	Name string // as a flame graph shows it
	Addr uint64
	// Go marks a Go function. Unless it is Assembly, which takes them on the stack, its arguments and results
	// are in rax, rbx, rcx, rdi, rsi and r8 to r11, and r14 holds its goroutine. On arm64 those are x0 to x15, and x28.
	Go, Assembly bool

	specialised bool // as in symbols.Definition
}

// Exits are the ways in which a call of a function ends, other than by an exception or longjmp.
type Exits struct {
	// Returns holds the return instructions of the function, of its cold parts, and of the functions of this file
	// that it ends by jumping to. Other calls pass them too: one belongs to this function only if the stack pointer
	// is that of its Entry. In Go, whose stacks move, compare the distance from the top of the goroutine's stack.
	Returns []Point
	// Tails holds the jumps to functions that the file alone does not tell.
	Tails []Tail
}

// A Tail is a jump through a pointer to another function. The call ends at that function's Exits. Where the
// function cannot be learnt, a hook at the Point sees the call leave, with no result.
type Tail struct {
	Point
	// Slot is the word that holds the callee's address, or 0 if that is computed.
	Slot uint64
	// Symbol is the name that the loader binds Slot to, if any. It may do so only at the first call.
	Symbol string
}

// A Refusal says why a point cannot be reached safely by a jump. A kernel uprobe at its Addr still can.
type Refusal struct {
	Point  Point
	Reason string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("cannot patch the code at %#x: %s", r.Point.Addr, r.Reason)
}

// A Plan reaches a set of points.
type Plan struct {
	Patches []*Patch
	Refused []*Refusal
}

// A Range is the addresses from Start up to End.
type Range struct{ Start, End uint64 }

// Holds reports whether addr is in r.
func (r Range) Holds(addr uint64) bool { return addr-r.Start < r.End-r.Start }

// A Hook returns the code to run at a point, built to lie at addr. The code must fall through at its end, and keep
// every register, the flags and the red zone.
type Hook func(p Point, addr uint64) []byte

// Code is a patch built for one process.
type Code struct {
	// Text is the trampoline.
	Text []byte
	// Writes divert the original code. They must be made, and undone, while no thread runs. After any prefix of
	// them the code is correct, so make them in order and undo them in reverse.
	Writes []Write
	// Moves lists the instructions that have a copy in Text, in the order of the copies.
	Moves []Move
	// Resumes lists the instructions of the original code that Text jumps back to. While a thread is in Text, no
	// other patch may be installed that Breaks one.
	Resumes []uint64

	doomed []uint64 // instructions that lead to overwritten ones without passing a jump to Text
}

// A Write replaces Old by New, which is as long.
type Write struct {
	Addr     uint64
	Old, New []byte
	// Padding marks bytes that only the patch runs. They cannot be restored while a thread is at Addr.
	Padding bool
}

// A Move pairs an instruction with its copy. A thread is in the same state at both, so it can be moved either way,
// and unwound at To by the rules of From.
type Move struct{ From, To uint64 }

// Breaks reports whether a thread that resumed at pc would come to run part of a jump. Such a thread must first be
// moved; if pc is in a signal frame, the patch must wait. No return address is ever broken.
func (c *Code) Breaks(pc uint64) bool {
	return slices.Contains(c.doomed, pc) || slices.ContainsFunc(c.Writes, func(w Write) bool {
		return pc-w.Addr < uint64(len(w.New)) && (pc != w.Addr || w.Padding)
	})
}

// A Marker is a USDT probe's site. One name may have many.
type Marker struct {
	Point
	Provider, Name string
	// Semaphore is a 16-bit counter to raise while the marker is hooked, or 0.
	Semaphore uint64
	// Args describes the arguments, as in "-4@%edi 8@16(%rsp)".
	Args string

	arm64 bool
}

// A Syscall is an instruction that enters the kernel. It is never moved, so that threads block, restart and are
// cancelled where their unwind tables and their C library expect.
type Syscall struct {
	Enter, Exit Point
	// Number is the call's, or -1 if it is not a constant.
	Number int
	// Among has all that it can be, if they are known.
	Among []int
}
