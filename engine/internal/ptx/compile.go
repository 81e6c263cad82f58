// Package ptx compiles eBPF to PTX, NVIDIA's portable assembly language, which the driver turns into machine code.
//
// The result is a block of statements that can stand anywhere in a kernel and falls through at its end. It makes no
// calls: functions, callbacks and helpers are inlined. The stack is kept in registers unless the program reaches it
// through a pointer whose offset varies. Registers are virtual and copies cost nothing, so all optimisation is left
// to NVIDIA's assembler.
//
// Any subset of a warp may run the block. Lanes cooperate only with those that activemask names.
package ptx

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"xtop/engine/internal/gpumaps"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// MinSM is the oldest GPU that the code runs on: Volta brought match.sync and scoped memory operations.
const MinSM = 70

// reduxSM is the first GPU that adds across a warp in one instruction.
const reduxSM = 80

// Options say how to compile a program.
type Options struct {
	SM int
	// Facts is nil for a program that no verifier has seen, which must still keep to its own memory. It may access
	// that unaligned, takes its inputs in r1 and r2, and has no helpers or maps.
	Facts  *verify.Facts
	Layout *gpumaps.Layout
	// ContextWords is the number of inputs, which a verified program finds in the memory that r1 points to.
	ContextWords int
	PID          uint32
	// HostMaps says that some maps are in host memory, where the CPU changes them.
	HostMaps bool
	// LocalStack keeps the stack in memory even if registers would do.
	LocalStack bool
}

// Code is a compiled program.
type Code struct {
	LocalBytes int // of local memory for its stack, or 0

	sm           int
	declarations string
	statements   string
	inputs       int
	usesKernel   bool
	maps         []*gpumaps.Map
}

// Operands connect a block to the code around it. Each is a 64-bit register or a constant.
type Operands struct {
	Maps   string                  // the address of the maps' block
	Moved  map[*gpumaps.Map]uint64 // the addresses of arrays whose values are elsewhere
	Inputs []string                // 0 where there are too few
	Kernel uint32                  // what xtop_kernel returns
	Result string                  // a register for r0, if it is wanted
}

// Block returns the code as a block with its own scope.
func (c *Code) Block(o Operands) string {
	var b strings.Builder
	b.WriteString("{\n" + c.declarations)
	if len(c.maps) > 0 {
		fmt.Fprintf(&b, "\tmov.u64 %s, %s;\n", blockAddress, o.Maps)
	}
	for i, m := range c.maps {
		if address, moved := o.Moved[m]; moved {
			fmt.Fprintf(&b, "\tmov.u64 %s, %#x;\n", mapRegister(i), address)
		} else {
			fmt.Fprintf(&b, "\tadd.u64 %s, %s, %d;\n", mapRegister(i), blockAddress, m.Values())
		}
	}
	if c.usesKernel { // otherwise the block is the same for all kernels, and is assembled once
		fmt.Fprintf(&b, "\t.reg .b64 %s;\n\tmov.u64 %[1]s, %d;\n", kernelID, o.Kernel)
	}
	for i := range c.inputs {
		input := "0"
		if i < len(o.Inputs) {
			input = o.Inputs[i]
		}
		fmt.Fprintf(&b, "\tmov.u64 %s, %s;\n", inputRegister(i), input)
	}
	b.WriteString(c.statements)
	if o.Result != "" {
		fmt.Fprintf(&b, "\tmov.u64 %s, %s;\n", o.Result, register(insn.R0))
	}
	b.WriteString("}\n")
	return b.String()
}

// Header returns the directives that start a module for the code. The driver compiles it for any later GPU too.
func (c *Code) Header() string {
	target := MinSM
	if c.sm >= reduxSM {
		target = reduxSM
	}
	return fmt.Sprintf(".version 7.0\n.target sm_%d\n.address_size 64\n", target)
}

type compiler struct {
	Options
	writer
	program *object.Program
	flat    *flattened
	known   knowledge // before the current step
	step    step

	maps       []*gpumaps.Map
	slots      map[int]bool // the stack's that are in registers
	needsLocal bool         // some access showed that the stack cannot be in registers
	usesKernel bool
	err        error
}

// Compile generates the code of p, whose Code must have passed Check.
func Compile(p *object.Program, o Options) (*Code, error) {
	if o.SM < MinSM {
		return nil, fmt.Errorf("the GPU is sm_%d, and probes need sm_%d or later", o.SM, MinSM)
	}
	flat, err := flatten(p.Code, o.Facts)
	if err != nil {
		return nil, err
	}
	c := &compiler{Options: o, program: p, flat: flat, slots: map[int]bool{}}
	c.labels = flat.labels
	c.body()
	if c.needsLocal {
		o.LocalStack = true
		return Compile(p, o)
	}
	if c.err != nil {
		return nil, c.err
	}
	code := &Code{sm: o.SM, statements: c.text.String(), inputs: c.inputs(), maps: c.maps, usesKernel: c.usesKernel}
	if o.LocalStack {
		code.LocalBytes = max(flat.stackBytes+8*o.ContextWords, 8)
	}
	code.declarations = c.declarations(code.LocalBytes)
	return code, nil
}

func (c *compiler) inputs() int {
	if c.Facts == nil {
		return 2
	}
	return c.ContextWords
}

func (c *compiler) body() {
	entry := knowledge{cell(insn.R10): {kind: stack}}
	if c.Facts == nil {
		c.op("mov.u64", register(insn.R1), inputRegister(0))
		c.op("mov.u64", register(insn.R2), inputRegister(1))
	} else {
		entry[cell(insn.R1)] = value{kind: stack}
		c.op("mov.u64", register(insn.R1), register(insn.R10))
		for i := range c.ContextWords { // it lies above the first frame
			c.store(pointer{register(insn.R10), value{kind: stack}}, 8*i, 8, inputRegister(i))
		}
	}
	c.walk(c.analyse(entry), entry, c.instruction)
}

// stackAddress is what r10 holds when the stack is in registers. Nothing is accessed through it.
const stackAddress = 1 << 62

func (c *compiler) declarations(localBytes int) string {
	var w writer
	w.line(".reg .b64 %s, %%xt_r<%d>, %%xt_d<%d>, %%xt_in<%d>, %%xt_map<%d>;",
		blockAddress, c.flat.registers, c.doubles+1, c.inputs()+1, len(c.maps)+1)
	w.line(".reg .b32 %%xt_w<%d>;", c.words+1)
	w.line(".reg .pred %%xt_p<%d>;", c.predicates+1)
	// A register that some path leaves unset would be live from the start of the kernel.
	for r := range c.flat.registers {
		w.op("mov.u64", register(insn.Reg(r)), 0)
	}
	for _, slot := range slices.Sorted(maps.Keys(c.slots)) {
		w.line(".reg .b64 %s;", slotRegister(slot))
		w.op("mov.u64", slotRegister(slot), 0)
	}
	if fp := register(insn.R10); localBytes > 0 {
		w.line(".local .align 8 .b8 %s[%d];", localStack, localBytes)
		w.op("mov.u64", fp, localStack)
		w.op("cvta.local.u64", fp, fp)
		w.op("add.u64", fp, fp, c.flat.stackBytes)
	} else {
		w.op("mov.u64", fp, uint64(stackAddress))
	}
	return w.text.String()
}

// fail keeps the first reason why the program cannot be compiled.
func (c *compiler) fail(format string, args ...any) {
	if c.err == nil {
		c.err = c.program.Code.Errorf(c.step.at, format, args...)
	}
}

// values returns the register that holds the address of a map's first slot.
func (c *compiler) values(m *gpumaps.Map) string {
	if !slices.Contains(c.maps, m) {
		c.maps = append(c.maps, m)
	}
	return mapRegister(slices.Index(c.maps, m))
}

// header returns the address of a field of a map's header.
func (c *compiler) header(m *gpumaps.Map, field int64) string {
	c.values(m)
	return at(c.double("add.u64", blockAddress, m.Offset+field), 0)
}
