package link

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// A Map is where one of an object's maps is.
type Map struct {
	maps.Layout
	Frozen []byte // its only value, if that is constant and so not in the arena
	Err    error  // why it is nowhere
}

// A Source is a program of an object, with nil Facts if it did not verify.
type Source struct {
	*object.Program
	Facts *verify.Facts
}

// A Unit is an object whose maps have their places.
type Unit struct {
	Arena    *maps.Arena
	Maps     []*Map   // in the object's order
	Programs []Source // a program array holds an index here, plus 1
	Prints   *Map     // a ring
	// Standalone is the processor, for code that runs without xtop and perhaps without a kernel. Otherwise it is "".
	Standalone string

	copies   map[copyOf][2]body // before and after they were simplified
	linkable map[int]bool       // by program
}

type linker struct {
	*Unit
	Program
	signatures  map[asm.BuiltinFunc]abi.Helper
	contextSize int
	functions   []body
	numbers     map[any]int  // of functions, by copyOf or ownFunction
	constants   map[*Map]int // offsets in Constants
	size        int          // of the functions
	err         error

	leases, keepsContext, chains bool
}

type ownFunction struct{ program, start int }

func (u *Unit) newLinker() *linker {
	return &linker{Unit: u, numbers: map[any]int{}, constants: map[*Map]int{}}
}

// Link returns the program with the given index, which must have verified.
func (u *Unit) Link(index int) (*Program, error) {
	l := u.newLinker()
	l.signatures, l.contextSize = abi.For(u.arch()).Helpers, u.Programs[index].Facts.ContextSize
	root := l.own(ownFunction{index, 0})
	if l.chains {
		root = l.instantiate(copyOf{name: "run_chain", callback: l.dispatcher(root)})
	}
	if l.leases || l.keepsContext {
		root = l.instantiate(copyOf{name: "run", callback: root})
	}
	return l.finish(root)
}

// Operation returns one of the helpers' functions for a map, as a program. It leases no slot, and uses the Thread's.
func Operation(arena *maps.Arena, m *Map, name string) *Program {
	return (&Unit{Arena: arena}).Operation(m, name)
}

// Operation is the function of that name, for the unit's processor.
func (u *Unit) Operation(m *Map, name string) *Program {
	l := u.newLinker()
	p, err := l.finish(l.instantiate(copyOf{name: name, m: m}))
	if err != nil {
		panic(fmt.Sprint("BUG: ", err))
	}
	return p
}

func (l *linker) finish(root int) (*Program, error) {
	if l.err != nil {
		return nil, l.err
	}
	p := l.Program
	var depth int
	if p.Code, depth = assemble(l.functions, root); depth > insn.MaxDepth {
		return nil, fmt.Errorf("with its helpers, calls nest more than %d deep", insn.MaxDepth)
	}
	p.Frames = depth * insn.StackSize
	p.CallStack = (depth + 1) * emit.CallSize
	if slices.ContainsFunc(p.Code, func(in insn.Instruction) bool { return in.Op == insn.CallNative }) {
		const vdsoStack = 512
		p.CallStack += vdsoStack
	}
	slices.Sort(p.Syscalls)
	return &p, p.Code.Check()
}

func (l *linker) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

var errTooLong = fmt.Errorf("with its helpers, it has more than %d instructions", insn.MaxSlots/2)

// function returns the number of a function, which build makes the first time.
func (l *linker) function(key any, build func() body) int {
	if number, ok := l.numbers[key]; ok {
		if l.functions[number] == nil {
			l.fail(errRecursive)
		}
		return number
	}
	number := len(l.functions)
	l.numbers[key], l.functions = number, append(l.functions, nil)
	if l.size > insn.MaxSlots/2 {
		l.fail(errTooLong)
	}
	if l.err == nil {
		b := build()
		l.functions[number] = b
		l.size += len(b)
	}
	return number
}

// The verifier follows paths, so it accepts functions that call each other if no one run goes all the way round.
var errRecursive = errors.New("its functions call each other in a circle")

// invoke returns a call of a function, or the function's own code.
func (l *linker) invoke(number int) body {
	const budget = 1 << 16
	if inlined, ok := l.functions[number].inlined(); ok && l.size < budget {
		l.size += len(inlined)
		return inlined
	}
	return body{call(number)}
}

// dispatcher returns a function that runs the program whose number is in r2, or first for 0.
func (l *linker) dispatcher(first int) int {
	return l.function("dispatcher", func() body {
		labels, cases := []int64{0}, []body{{call(first)}}
		for i, p := range l.Programs {
			if p.Facts != nil && p.Facts.ContextSize == l.contextSize && l.canLink(i) {
				labels, cases = append(labels, int64(i+1)), append(cases, body{call(l.own(ownFunction{i, 0}))})
			}
		}
		return append(choose(insn.R2, labels, append(cases, body{move(insn.R0, 0)})), exit)
	})
}

// canLink reports whether a program links by itself. One that does not must not take the others with it.
func (l *linker) canLink(index int) bool {
	if l.linkable == nil {
		l.linkable = map[int]bool{}
	}
	if _, tried := l.linkable[index]; !tried {
		trial := l.newLinker()
		trial.signatures, trial.contextSize = l.signatures, l.contextSize
		trial.own(ownFunction{index, 0})
		l.linkable[index] = trial.err == nil
	}
	return l.linkable[index]
}

// handle is what a register holds for the map or the function with an index. It serves only to tell them apart.
func handle(index int) int64 { return int64(index) + 1 }

// own returns the number of one of a program's own functions, of which only what the verifier reached is kept.
func (l *linker) own(f ownFunction) int {
	return l.function(f, func() body {
		p := l.Programs[f.program]
		l.Reads |= p.Facts.ContextRead
		all := p.Code.Functions()
		bounds := all[slices.IndexFunc(all, func(each insn.Function) bool { return each.Start == f.start })]
		var padding body
		for _, offset := range p.Facts.Padded[f.start] {
			padding = append(padding, insn.Instruction{Op: insn.Store, Dst: insn.R10, Size: 8, Off: int32(offset)})
		}
		return append(padding, body(p.Code[bounds.Start:bounds.End]).rewrite(func(at int, in insn.Instruction) body {
			at += f.start
			target, _ := in.Target(at)
			switch reached := p.Facts.Reached; {
			case !reached[at], in.Op == insn.Filler, in.Op.IsBranch() && !reached[target], l.err != nil:
				return nil
			case in.Op.IsBranch() && !reached[at+1]:
				return body{{Op: insn.Goto}}
			case in.Op == insn.Call:
				return l.invoke(l.own(ownFunction{f.program, target}))
			case in.Op == insn.CallHelper:
				return l.helper(f.program, at, asm.BuiltinFunc(in.Imm))
			case in.Ref == insn.RefFunc:
				return body{move(in.Dst, handle(target))}
			case in.Ref == insn.RefMapIndex:
				return body{move(in.Dst, handle(int(uint32(in.Imm))))}
			case in.Ref == insn.RefMapIndexValue:
				return l.variable(in.Dst, l.use(p, int(uint32(in.Imm))), uint64(in.Imm)>>32)
			}
			return body{in}
		})...)
	})
}

// use returns a map that a program needs.
func (l *linker) use(p Source, index int) *Map {
	m := l.Maps[index]
	if m.Err != nil {
		l.fail(fmt.Errorf("the map %s: %w", p.Maps[index].Name, m.Err))
	}
	l.leases = l.leases || m.SlotStride != 0
	return m
}

// variable loads an address in a section. The verifier lets one stray outside as long as it is not used there.
func (l *linker) variable(dst insn.Reg, m *Map, offset uint64) body {
	if offset <= uint64(m.ValueSize) {
		return body{l.address(dst, m, int(offset))}
	}
	add := insn.Instruction{Op: insn.Add, Dst: dst, Size: 8, Imm: int64(offset / 2)}
	last := insn.Instruction{Op: insn.Add, Dst: dst, Size: 8, Imm: int64(offset % 2)}
	return body{l.address(dst, m, 0), add, add, last}
}

func (l *linker) address(dst insn.Reg, m *Map, offset int) insn.Instruction {
	if m.Frozen == nil {
		return arenaAddress(dst, m.Start+offset)
	}
	if _, ok := l.constants[m]; !ok {
		const most = 16 << 20
		if len(l.Constants)+len(m.Frozen) > most {
			l.fail(fmt.Errorf("it has more than %d bytes of constants", most))
			return move(dst, 0)
		}
		l.constants[m] = len(l.Constants)
		l.Constants = slices.Concat(l.Constants, m.Frozen, make([]byte, -len(m.Frozen)&7))
	}
	return insn.Instruction{Op: insn.Const, Dst: dst, Size: 8, Ref: insn.RefConstants, Imm: int64(l.constants[m] + offset)}
}

// helper returns what stands for a helper's call: one of a copy for each map or callback that it may be given.
func (l *linker) helper(program, at int, id asm.BuiltinFunc) body {
	p, signature := l.Programs[program], l.signatures[id]
	name := signature.Name
	if alias, ok := aliases[id]; ok {
		name = alias
	}
	l.note(id)
	var labels []int64
	var cases []body
	for _, start := range p.Facts.CallbacksAt[at] {
		callback := l.own(ownFunction{program, start})
		labels, cases = append(labels, handle(start)), append(cases, l.invoke(l.instantiate(copyOf{name: name, callback: callback})))
	}
	for _, given := range p.Facts.MapsAt[at] {
		index := slices.Index(p.Maps, given)
		m := l.use(p, index)
		if operation, ok := entryHelpers[id]; ok {
			name = prefixes[m.Kind] + operation
		}
		labels, cases = append(labels, handle(index)), append(cases, l.invoke(l.instantiate(copyOf{name: name, m: m})))
	}
	switch {
	case id == asm.FnTracePrintk, id == asm.FnTraceVprintk:
		return l.invoke(l.instantiate(copyOf{name: name, m: l.Prints}))
	case cases == nil:
		return l.invoke(l.instantiate(copyOf{name: name}))
	}
	selector := slices.IndexFunc(signature.Args, func(arg abi.Arg) bool { return arg == abi.Map || arg == abi.Callback })
	out := choose(insn.R1+insn.Reg(selector), labels, cases)
	if id == asm.FnTailCall {
		out = append(out, insn.Instruction{Op: insn.JNe, Dst: insn.R0, Size: 8, Off: 1}, exit)
	}
	return out
}

// note records what a helper asks of the code around the program.
func (l *linker) note(id asm.BuiltinFunc) {
	whole := uint64(1)<<(l.contextSize/8) - 1
	switch id {
	case asm.FnTailCall:
		l.chains = true
	case asm.FnGetSmpProcessorId:
		l.leases = true
	case asm.FnProbeRead, asm.FnProbeReadKernel, asm.FnGetRetval:
		l.keepsContext = true
		l.Reads |= whole
	case abi.FnOutputSample, asm.FnGetFuncArg, asm.FnGetFuncRet:
		l.Reads |= whole
	case asm.FnGetStack, asm.FnGetStackid:
		for _, register := range []string{"ip_index", "sp_index", "fp_index", "link_index"} {
			if index := l.machine()[register]; index != 0 {
				l.Reads |= 1 << index & whole
			}
		}
	}
}
