package ptx

import (
	"maps"

	"github.com/cilium/ebpf/asm"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
)

// The verifier knows more, but path by path. Code needs what holds on all paths to each inlined copy of an
// instruction. Like the verifier, this analysis follows a pointer only through copies, spills of 8 bytes, and sums.

type kind uint8

const (
	// other is anything else. With the stack in registers it is no pointer to the stack.
	other     kind = iota
	number         // n
	stack          // n bytes from the first frame's r10
	someStack      // perhaps a pointer to the stack
	section        // n bytes into the global variables of m
	handle         // the map m
)

type value struct {
	kind kind
	n    int64
	m    *object.Map
}

func (v value) mayBeStack() bool { return v.kind == stack || v.kind == someStack }

// A cell is a register's number, or what slotCell returns.
type cell int

func slotCell(offset int64) cell { return cell(1<<20 + offset>>3) }

// knowledge lacks the cells that hold something other.
type knowledge map[cell]value

func (k knowledge) of(r insn.Reg) value { return k[cell(r)] }

func (k knowledge) set(c cell, v value) {
	if v.kind == other {
		delete(k, c)
	} else {
		k[c] = v
	}
}

func (k knowledge) operand(in insn.Instruction) value {
	if in.HasSrc {
		return k.of(in.Src)
	}
	return value{kind: number, n: in.Imm}
}

// absorb makes k hold for the paths of more too, and reports whether that changed it.
func (k knowledge) absorb(more knowledge) (changed bool) {
	for _, cells := range []knowledge{k, more} {
		for c := range cells {
			if was := k[c]; was != more[c] {
				k.set(c, vague(was, more[c]))
				changed = changed || k[c] != was
			}
		}
	}
	return changed
}

// vague returns what is known of something that is a or b, or is computed from them.
func vague(a, b value) value {
	if a.mayBeStack() || b.mayBeStack() {
		return value{kind: someStack}
	}
	return value{}
}

// analyse returns what is known at each label that can be reached.
func (c *compiler) analyse(entry knowledge) map[label]knowledge {
	labels := map[label]knowledge{}
	for changed := true; changed; {
		changed = c.walk(labels, entry, func() {})
	}
	return labels
}

// walk calls visit at each step that can be reached, and reports whether it learned something about a label.
func (c *compiler) walk(labels map[label]knowledge, entry knowledge, visit func()) (changed bool) {
	flow := func(to label) {
		if labels[to] == nil {
			labels[to], changed = maps.Clone(c.known), true
		} else if labels[to].absorb(c.known) {
			changed = true
		}
	}
	c.known = maps.Clone(entry)
	for _, c.step = range c.flat.steps {
		if c.step.Op == insn.Filler {
			if c.known != nil {
				flow(c.step.label)
			}
			c.known = maps.Clone(labels[c.step.label])
		}
		if c.known == nil {
			continue
		}
		visit()
		switch op := c.step.Op; {
		case op == insn.Goto:
			flow(c.step.label)
			c.known = nil
		case op.IsBranch():
			flow(c.step.label)
		default:
			c.learn(c.step.Instruction)
		}
	}
	return changed
}

func (c *compiler) learn(in insn.Instruction) {
	k := c.known
	if base := k.of(in.Base()); in.Op.IsAccess() && base.kind == stack && !c.LocalStack {
		slot := slotCell(base.n + int64(in.Off))
		switch {
		case in.Op == insn.Load && in.Size == 8:
			k.set(cell(in.Dst), k[slot])
			return
		case in.Op == insn.Store && in.Size == 8:
			k.set(slot, k.operand(in))
		case in.Op == insn.Store, in.Op.IsAtomic():
			delete(k, slot)
		}
	}
	if in.Op == insn.CallHelper {
		c.forgetOutputs(asm.BuiltinFunc(in.Imm))
	}
	if r, ok := in.Writes(); ok {
		k.set(cell(r), c.result(in))
	}
}

func (c *compiler) forgetOutputs(helper asm.BuiltinFunc) {
	for r := insn.R1; r <= insn.R5; r++ {
		if given := c.known.of(r); given.kind == stack && r <= insn.R3 && coordinates[helper] != "" {
			delete(c.known, slotCell(given.n))
		}
		delete(c.known, cell(r))
	}
}

// coordinates has the special registers of the only helpers that write to the program's memory.
var coordinates = map[asm.BuiltinFunc]string{
	abi.FnBlockIdx: "%ctaid", abi.FnBlockDim: "%ntid", abi.FnThreadIdx: "%tid", abi.FnGridDim: "%nctaid",
}

func (c *compiler) result(in insn.Instruction) value {
	a, b := c.known.of(in.Dst), c.known.operand(in)
	switch wide := in.Size == 8; {
	case in.Op == insn.Const:
		return c.constant(in)
	case in.Op == insn.Mov && wide:
		return b
	case in.Op == insn.Mov && b.kind == number:
		return value{kind: number, n: int64(uint32(b.n))}
	case in.Op == insn.Add && wide:
		return sum(a, b)
	case in.Op == insn.Sub && wide && b.kind == number:
		return sum(a, value{kind: number, n: -b.n})
	case in.Op == insn.Sub && wide:
		return vague(a, value{})
	}
	return value{}
}

func sum(a, b value) value {
	if a.kind == number {
		a, b = b, a
	}
	if b.kind != number || a.kind != number && a.kind != stack && a.kind != section {
		return vague(a, b)
	}
	a.n += b.n
	return a
}

func (c *compiler) constant(in insn.Instruction) value {
	switch index := int(uint32(in.Imm)); {
	case in.Ref == insn.RefNone:
		return value{kind: number, n: in.Imm}
	case c.Facts == nil:
		return value{}
	case in.Ref == insn.RefMapIndex:
		return value{kind: handle, m: c.program.Maps[index]}
	default:
		return value{kind: section, m: c.program.Maps[index], n: int64(uint64(in.Imm) >> 32)}
	}
}
