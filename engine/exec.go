package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"xtop/engine/internal/emit"
	"xtop/engine/internal/host"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/interp"
)

// A Backend is a way to run a program.
type Backend string

// The back ends. JIT needs Linux or macOS on x86-64 or arm64.
const (
	Interpreter Backend = "interp"
	JIT         Backend = "jit"
)

// DefaultBackend returns the fastest back end of this platform.
func DefaultBackend() Backend {
	if probe, err := host.Load([]byte{0}); err == nil { // a security policy may forbid generated code
		probe.Close()
		return JIT
	}
	return Interpreter
}

// MaxCodeSize is the length in bytes of the longest program.
const MaxCodeSize = insn.MaxSlots * insn.SlotSize

// A ProgramError is a mistake in a program, found before it ran or while it did.
type ProgramError struct{ Cause error }

func (e *ProgramError) Error() string { return e.Cause.Error() }
func (e *ProgramError) Unwrap() error { return e.Cause }

// Exec runs little-endian instructions in this process, with the address of memory in r1 and its length in r2, and
// returns r0. The only helper is number 5, which returns its first argument.
//
// The program is not verified but checked as it runs: it can reach only memory and its stack, and stops when ctx ends,
// with the cause of that as the error. A mistake in it gives a *ProgramError.
func Exec(ctx context.Context, backend Backend, code, memory []byte) (uint64, error) {
	p, err := insn.Decode(code)
	if err != nil {
		return 0, &ProgramError{err}
	}
	run, ok := backends[backend]
	if !ok {
		return 0, fmt.Errorf("there is no back end called %q", backend)
	}
	// Atomic instructions need alignment, which Go gives to an allocation of whole words.
	aligned := append(make([]byte, 0, len(memory)&^7+8), memory...)
	defer copy(memory, aligned)

	linked, origins := linkIdentity(p)
	if len(linked) > insn.MaxSlots {
		return 0, &ProgramError{fmt.Errorf("with its helpers linked in, the program has more than %d instructions", insn.MaxSlots)}
	}
	r0, err := run(ctx, linked, aligned)
	if fault, ok := errors.AsType[*insn.Fault](err); ok {
		at, moved := origins[fault.At]
		if !moved {
			at = fault.At
		}
		return 0, &ProgramError{p.Errorf(at, "%v", fault)}
	}
	return r0, err
}

var backends = map[Backend]func(context.Context, insn.Program, []byte) (uint64, error){
	Interpreter: interpret,
	JIT:         compileAndRun,
}

func interpret(ctx context.Context, p insn.Program, memory []byte) (uint64, error) {
	var address uint64
	if len(memory) > 0 {
		address = 1 << 32
	}
	env := interp.Env{Regions: []interp.Region{{Base: address, Data: memory}}}
	return interp.Run(ctx, p, env, [5]uint64{address, uint64(len(memory))})
}

func compileAndRun(ctx context.Context, p insn.Program, memory []byte) (uint64, error) {
	code, err := host.Compile(p, emit.Options{Guarded: true})
	if err != nil {
		return 0, err
	}
	loaded, err := host.Load(code.Text)
	if err != nil {
		return 0, err
	}
	defer loaded.Close()
	return loaded.RunGuarded(ctx, memory)
}

// identityHelper is the helper that the bpf_conformance suite calls.
const identityHelper = 5

// linkIdentity turns each call that may be of identityHelper into a call of a function appended to the program.
// origins gives, for each appended instruction that can trap, the index of the call that it stands for.
func linkIdentity(p insn.Program) (linked insn.Program, origins map[int]int) {
	identity := insn.Program{{Op: insn.Mov, Dst: insn.R0, Src: insn.R1, HasSrc: true, Size: 8}, {Op: insn.Exit}}
	linked, origins = slices.Clone(p), map[int]int{}
	for at, in := range p {
		if in.Op != insn.CallReg && (in.Op != insn.CallHelper || in.Imm != identityHelper) {
			continue
		}
		linked[at] = insn.Instruction{Op: insn.Call, Off: int32(len(linked) - at - 1)}
		if in.Op == insn.CallReg {
			linked = append(linked,
				insn.Instruction{Op: insn.JEq, Dst: in.Dst, Imm: identityHelper, Size: 8, Off: 1},
				insn.Instruction{Op: insn.CallHelper}) // any other number is as unknown as 0
			origins[len(linked)-1] = at
		}
		linked = append(linked, identity...)
	}
	return linked, origins
}
