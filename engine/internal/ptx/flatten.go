package ptx

import (
	"fmt"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/insn"
	"xtop/engine/internal/verify"
)

// maxSteps bounds a program once everything is inlined, and with that the time that the driver takes to assemble it.
const maxSteps = 1 << 15

// The error numbers of Linux that helpers return.
const (
	errNoEntry = -2
	errTooBig  = -7
	errAgain   = -11
	errExists  = -17
	errInvalid = -22
	errNoSpace = -28
)

// A step is an instruction whose target is a label, and whose registers may be beyond r10. A Filler binds its label.
type step struct {
	insn.Instruction
	at    int // in the program
	label label
}

// A flattened program has no calls but those of helpers, and ends by running off its end.
type flattened struct {
	steps      []step
	labels     label
	registers  int
	stackBytes int
}

type flattener struct {
	flattened
	code  insn.Program
	facts *verify.Facts
	ends  map[int]int // of functions, by their starts
	end   label
	at    int
}

// A frame is where an inlined function keeps things.
type frame struct {
	depth int
	above int      // bytes of stack that its callers use
	spare insn.Reg // the first register that none of them uses
}

func flatten(code insn.Program, facts *verify.Facts) (*flattened, error) {
	f := &flattener{code: code, facts: facts, ends: map[int]int{}}
	for _, function := range code.Functions() {
		f.ends[function.Start] = function.End
	}
	f.end = f.newLabel()
	if err := f.function(0, frame{spare: insn.NumRegs}); err != nil {
		return nil, err
	}
	f.bind(f.end)
	return &f.flattened, nil
}

func (f *flattener) newLabel() label {
	f.labels++
	return f.labels
}

func (f *flattener) add(in insn.Instruction, l label) { f.steps = append(f.steps, step{in, f.at, l}) }
func (f *flattener) bind(l label)                     { f.add(insn.Instruction{}, l) }
func (f *flattener) jump(l label)                     { f.add(insn.Instruction{Op: insn.Goto}, l) }

func (f *flattener) copy(dst, src insn.Reg) {
	f.add(insn.Instruction{Op: insn.Mov, Dst: dst, Src: src, HasSrc: true, Size: 8}, 0)
}

// withConstant adds an operation or a branch of 64 bits.
func (f *flattener) withConstant(op insn.Op, dst insn.Reg, imm int, l label) {
	f.add(insn.Instruction{Op: op, Dst: dst, Imm: int64(imm), Size: 8}, l)
}

func (f *flattener) frameSize(start int) int {
	if f.facts == nil {
		return insn.StackSize
	}
	return f.facts.StackDepth[start]
}

func (f *flattener) function(start int, fr frame) error {
	size := f.frameSize(start)
	f.stackBytes, f.registers = max(f.stackBytes, fr.above+size), max(f.registers, int(fr.spare))
	if f.facts != nil {
		for _, offset := range f.facts.Padded[start] {
			f.add(insn.Instruction{Op: insn.Store, Dst: insn.R10, Off: int32(offset), Size: 8}, 0)
		}
	}
	labels, exit := map[int]label{}, f.newLabel()
	for at := start; at < f.ends[start]; at++ {
		if in := f.code[at]; in.Op.IsBranch() || in.Op == insn.Goto {
			target, _ := in.Target(at)
			labels[target] = f.newLabel()
		}
	}
	for at := start; at < f.ends[start]; at++ {
		in := f.code[at]
		target, _ := in.Target(at)
		if f.at = at; labels[at] != 0 {
			f.bind(labels[at])
		}
		var err error
		switch {
		case len(f.steps) > maxSteps:
			err = fmt.Errorf("with its functions inlined, the program has more than %d instructions", maxSteps)
		case in.Op == insn.Filler:
		case f.facts != nil && !f.facts.Reached[at]:
			if f.facts.Reached[at-1] || labels[at] != 0 {
				f.jump(f.end)
			}
		case in.Op == insn.Exit:
			f.jump(exit)
		case in.Op == insn.Call:
			err = f.call(target, fr, size)
		case f.facts != nil && in.Op == insn.CallHelper && in.Imm == int64(asm.FnLoop):
			err = f.loop(f.facts.CallbacksAt[at], fr, size)
		case in.Ref == insn.RefFunc:
			f.withConstant(insn.Mov, in.Dst, target, 0)
		default:
			f.add(in, labels[target])
		}
		if err != nil {
			return err
		}
	}
	f.bind(exit)
	return nil
}

func (f *flattener) call(start int, caller frame, callerSize int) error {
	if caller.depth+1 == insn.MaxDepth {
		return f.code.Errorf(f.at, "calls nest more than %d deep, and the GPU has no recursion", insn.MaxDepth)
	}
	const saved = insn.R10 - insn.R6
	for i := range saved {
		f.copy(caller.spare+i, insn.R6+i)
	}
	f.withConstant(insn.Add, insn.R10, -callerSize, 0)
	err := f.function(start, frame{caller.depth + 1, caller.above + callerSize, caller.spare + saved})
	f.withConstant(insn.Add, insn.R10, callerSize, 0)
	for i := range saved {
		f.copy(insn.R6+i, caller.spare+i)
	}
	return err
}

// loop spells out bpf_loop. The verifier's limit on work is below the kernel's on rounds, so that needs no test.
func (f *flattener) loop(callbacks []int, caller frame, callerSize int) error {
	count, callback, shared, round := caller.spare, caller.spare+1, caller.spare+2, caller.spare+3
	caller.spare += 4
	again, next, done := f.newLabel(), f.newLabel(), f.newLabel()
	f.add(insn.Instruction{Op: insn.Mov, Dst: count, Src: insn.R1, HasSrc: true, Size: 4}, 0)
	f.copy(callback, insn.R2)
	f.copy(shared, insn.R3)
	f.withConstant(insn.Mov, round, errInvalid, 0)
	f.withConstant(insn.JNe, insn.R4, 0, done)
	f.withConstant(insn.Mov, round, 0, 0)
	f.bind(again)
	f.add(insn.Instruction{Op: insn.JGe, Dst: round, Src: count, HasSrc: true, Size: 8}, done)
	f.copy(insn.R1, round)
	f.copy(insn.R2, shared)
	f.withConstant(insn.Add, round, 1, 0)
	for i, start := range callbacks {
		other := f.newLabel()
		if i < len(callbacks)-1 {
			f.withConstant(insn.JNe, callback, start, other)
		}
		if err := f.call(start, caller, callerSize); err != nil {
			return err
		}
		f.jump(next)
		f.bind(other)
	}
	f.bind(next)
	f.withConstant(insn.JEq, insn.R0, 0, again)
	f.bind(done)
	f.copy(insn.R0, round)
	return nil
}
