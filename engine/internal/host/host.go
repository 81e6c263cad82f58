// Package host runs generated code in this process, without cgo.
package host

import (
	"context"
	"runtime"
	"unsafe"

	"xtop/engine/internal/amd64"
	"xtop/engine/internal/arm64"
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

// Compile returns the code of p for this machine, if it is x86-64 or arm64.
func Compile(p insn.Program, o emit.Options) (*emit.Code, error) {
	if runtime.GOARCH == "arm64" {
		return arm64.Compile(p, o)
	}
	return amd64.Compile(p, o)
}

// A Stack is the memory that one call of generated code at a time runs on. Go handles signals on a stack of its own.
type Stack struct{ Top unsafe.Pointer }

// Above is the room above a stack's top, for a guard or a thread's state.
const Above = 2048

// machineStack is how far below the top the machine's stack starts, clear of the one that guarded code makes itself.
const machineStack = emit.StackSize

// NewStack returns a stack with room for small native functions at its bottom.
func NewStack() Stack {
	const size, alignment = machineStack + 4096, 16
	top := unsafe.Pointer(&make([]byte, size+alignment+Above)[size])
	return Stack{unsafe.Add(top, -uintptr(top)%alignment)}
}

// A Program is linked code in executable memory.
type Program struct{ image []byte }

// Entry returns the address of the code.
func (p *Program) Entry() unsafe.Pointer { return unsafe.Pointer(&p.image[0]) }

// Call runs unguarded code. Nothing can interrupt it, and the garbage collector waits for it.
func (p *Program) Call(args [5]uint64, stack Stack) uint64 {
	return call(p.Entry(), stack.Top, args)
}

// RunGuarded runs guarded code with the address of memory in R1, or 0 if it is empty, and its length in R2.
// The error is an *insn.Fault, or the cause of the end of ctx.
func (p *Program) RunGuarded(ctx context.Context, memory []byte) (uint64, error) {
	var pinned runtime.Pinner
	defer pinned.Unpin()
	stack := NewStack()
	guard := (*emit.Guard)(stack.Top)
	if len(memory) > 0 {
		pinned.Pin(&memory[0])
		address := uint64(uintptr(unsafe.Pointer(&memory[0])))
		guard.Allow(address, len(memory))
		guard.Regs[insn.R1], guard.Regs[insn.R2] = address, uint64(len(memory))
	}
	for ctx.Err() == nil {
		p.Call([5]uint64{}, stack)
		if guard.Stop == emit.Exited {
			return guard.Regs[insn.R0], nil
		} else if guard.Stop != emit.Paused {
			return 0, &insn.Fault{Trap: guard.Stop, At: int(guard.At), Address: guard.Address}
		}
		runtime.Gosched() // the runtime's signals cannot preempt generated code
	}
	return 0, context.Cause(ctx)
}
