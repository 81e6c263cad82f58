// Package interp interprets eBPF. It is the reference that the other back ends are tested against, and checks
// everything that a program does, so it needs no verifier.
package interp

import (
	"context"
	"math/bits"
	"sync/atomic"

	"xtop/engine/internal/insn"
)

// An Env is what a program can reach besides its stack.
type Env struct {
	Regions   []Region
	Addresses map[insn.Symbol]uint64
	Helpers   map[insn.Symbol]func(args [5]uint64) uint64

	// For linked helpers.
	Thread  uint64
	Syscall func(numberAndArguments [7]uint64) uint64
	Stack   Region // of StackSize bytes, if a system call has to reach it

	// Watch is called before each access, which lets a test choose how threads interleave.
	Watch func(address uint64)
}

// StackSize is the bytes of all frames together.
const StackSize = insn.MaxDepth * insn.StackSize

// pollInterval is the number of instructions between looks at the context.
const pollInterval = 1 << 16

type machine struct {
	Env
	regs   [16]uint64 // a power of two, which spares the loop its bounds checks
	frames []frame
	fences atomic.Uint32
}

// A frame is what a call saves.
type frame struct {
	call int
	regs [4]uint64
}

// Run runs p, which must have passed Check, with args in R1 to R5, and returns R0.
// The error is an *insn.Fault, or the cause of the end of ctx.
func Run(ctx context.Context, p insn.Program, env Env, args [5]uint64) (uint64, error) {
	m := &machine{Env: env}
	copy(m.regs[insn.R1:], args[:])
	if m.Stack.Data == nil {
		m.Stack = Region{stackTop - StackSize, make([]byte, StackSize)}
	}
	m.regs[insn.R10] = m.Stack.Base + StackSize
	for at := 0; ctx.Err() == nil; {
		var fault *insn.Fault
		if at, fault = m.run(p, at); fault != nil {
			fault.At = at
			return 0, fault
		}
		if at == exited {
			return m.regs[insn.R0], nil
		}
	}
	return 0, context.Cause(ctx)
}

const exited = -1

// run executes up to pollInterval instructions from index at, and returns where it stopped.
func (m *machine) run(p insn.Program, at int) (int, *insn.Fault) {
	for range pollInterval {
		in := &p[at]
		dst, operand := &m.regs[in.Dst&15], uint64(in.Imm)
		if in.HasSrc {
			operand = m.regs[in.Src&15]
		}
		var fault *insn.Fault
		switch op := in.Op; {
		case op.IsALU():
			*dst = Compute(in, *dst, operand)
		case op.IsBranch():
			if Holds(in, *dst, operand) {
				at += int(in.Off)
			}
		case op == insn.Goto:
			at += int(in.Off)
		case op == insn.Const:
			fault = m.constant(in, at)
			if fault == nil {
				at++
			}
		case op == insn.Call:
			at, fault = m.call(in, at)
		case op == insn.Exit && len(m.frames) == 0:
			return exited, nil
		case op == insn.Exit:
			at = m.leave()
		case op == insn.CallHelper, op == insn.CallKfunc:
			fault = m.helper(insn.Symbol{Op: op, Imm: in.Imm})
		case op == insn.CallReg:
			fault = m.helper(insn.Symbol{Op: insn.CallHelper, Imm: int64(*dst)})
		case op.IsAccess():
			fault = m.access(in, operand)
		default:
			fault = m.primitive(in)
		}
		if fault != nil {
			return at, fault
		}
		at++
	}
	return at, nil
}

// constant gives a function's index as its address.
func (m *machine) constant(in *insn.Instruction, at int) *insn.Fault {
	value := uint64(in.Imm)
	if symbol, ok := in.Symbol(); ok {
		if value, ok = m.Addresses[symbol]; !ok {
			return &insn.Fault{Trap: insn.Undefined}
		}
	} else if target, ok := in.Target(at); ok {
		value = uint64(target)
	}
	m.regs[in.Dst] = value
	return nil
}

func (m *machine) call(in *insn.Instruction, at int) (int, *insn.Fault) {
	if len(m.frames)+1 == insn.MaxDepth {
		return at, &insn.Fault{Trap: insn.TooDeep}
	}
	m.frames = append(m.frames, frame{at, [4]uint64(m.regs[insn.R6:])})
	m.regs[insn.R10] -= insn.StackSize
	return at + int(in.Off), nil
}

// leave returns from a function, and gives the index of the call.
func (m *machine) leave() int {
	top := m.frames[len(m.frames)-1]
	m.frames = m.frames[:len(m.frames)-1]
	copy(m.regs[insn.R6:], top.regs[:])
	m.regs[insn.R10] += insn.StackSize
	return top.call
}

func (m *machine) helper(symbol insn.Symbol) *insn.Fault {
	helper, ok := m.Helpers[symbol]
	if !ok {
		return &insn.Fault{Trap: insn.Undefined}
	}
	m.regs[insn.R0] = helper([5]uint64(m.regs[insn.R1:]))
	return nil
}

// primitive executes what only linked helpers hold. An atomic update is the only fence that Go has.
func (m *machine) primitive(in *insn.Instruction) *insn.Fault {
	switch {
	case in.Op == insn.Thread:
		m.regs[in.Dst] = m.Thread
	case in.Op == insn.Fence:
		m.fences.Add(1)
		m.fences.Load()
	case in.Op == insn.Syscall && m.Syscall != nil:
		var words [7]uint64
		for i := range words {
			address := m.regs[insn.R1] + 8*uint64(i)
			b := m.find(address, 8)
			if b == nil {
				return &insn.Fault{Trap: insn.BadAddress, Address: address}
			}
			words[i] = load(b)
		}
		m.regs[insn.R0] = m.Syscall(words)
	default:
		return &insn.Fault{Trap: insn.Undefined}
	}
	return nil
}

// unsigned and signed extend the low size bytes of x.
func unsigned(x uint64, size uint8) uint64 { return x << ((64 - 8*size) & 63) >> ((64 - 8*size) & 63) }
func signed(x uint64, size uint8) int64 {
	return int64(x) << ((64 - 8*size) & 63) >> ((64 - 8*size) & 63)
}

// Compute returns the result of an arithmetic instruction on the value of its Dst and its operand.
func Compute(in *insn.Instruction, a, b uint64) uint64 {
	size := in.Size
	a, b = unsigned(a, size), unsigned(b, size)
	shift := b & uint64(8*size-1)
	switch in.Op {
	case insn.Add:
		a += b
	case insn.Sub:
		a -= b
	case insn.Mul:
		a *= b
	case insn.Div, insn.SDiv, insn.Mod, insn.SMod:
		a = divide(in, a, b)
	case insn.Or:
		a |= b
	case insn.And:
		a &= b
	case insn.Xor:
		a ^= b
	case insn.Lsh:
		a <<= shift
	case insn.Rsh:
		a >>= shift
	case insn.Arsh:
		a = uint64(signed(a, size) >> shift)
	case insn.Neg:
		a = -a
	case insn.Mov:
		a = b
	case insn.MovSX:
		a = uint64(signed(b, uint8(in.Imm)))
	case insn.Swap:
		a = bits.ReverseBytes64(a) >> (64 - 8*size)
	}
	return unsigned(a, size)
}

// divide relies on Go to do as the RFC does with the most negative number over -1: it wraps, and leaves nothing.
func divide(in *insn.Instruction, a, b uint64) uint64 {
	switch {
	case b == 0 && (in.Op == insn.Div || in.Op == insn.SDiv):
		return 0
	case b == 0:
		return a
	case in.Op == insn.Div:
		return a / b
	case in.Op == insn.Mod:
		return a % b
	case in.Op == insn.SDiv:
		return uint64(signed(a, in.Size) / signed(b, in.Size))
	}
	return uint64(signed(a, in.Size) % signed(b, in.Size))
}

// Holds reports whether a branch is taken.
func Holds(in *insn.Instruction, a, b uint64) bool {
	if in.Size == 4 {
		// In the high half, both orders of 32-bit numbers are those of 64-bit ones.
		a, b = a<<32, b<<32
	}
	switch in.Op {
	case insn.JEq:
		return a == b
	case insn.JNe:
		return a != b
	case insn.JGt:
		return a > b
	case insn.JGe:
		return a >= b
	case insn.JLt:
		return a < b
	case insn.JLe:
		return a <= b
	case insn.JSGt:
		return int64(a) > int64(b)
	case insn.JSGe:
		return int64(a) >= int64(b)
	case insn.JSLt:
		return int64(a) < int64(b)
	case insn.JSLe:
		return int64(a) <= int64(b)
	}
	return a&b != 0
}
