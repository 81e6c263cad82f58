package verify

import (
	"errors"
	"fmt"
	"math/bits"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
)

// step applies one instruction to s. If a branch can go both ways, it returns the state of the other.
func (v *verifier) step(s *state) (fork *state, err error) {
	in, next := v.Code[s.at], s.at+1
	switch op := in.Op; {
	case op.IsBranch():
		return v.branch(s, in)
	case op == insn.Call:
		entry, _ := in.Target(s.at)
		lent, fits := v.fitsPrototype(s, entry)
		if !fits {
			return nil, s.call(entry)
		}
		err = v.callGlobal(s, entry, lent)
	case op == insn.Exit:
		s.leave()
		return nil, nil
	case op == insn.Goto:
		next, _ = in.Target(s.at)
	case op == insn.Mov:
		err = v.move(s, in)
	case op == insn.Neg, op == insn.MovSX, op == insn.Swap, op == insn.Truncate:
		err = s.unary(in)
	case op.IsALU():
		err = s.binary(in)
	case op == insn.Const:
		err = v.constant(s, in)
		v.facts.Reached[next] = true
		next++
	case op == insn.Load, op == insn.LoadSX:
		err = v.load(s, in)
	case op == insn.Store:
		err = v.store(s, in)
	case op.IsAtomic():
		err = v.atomic(s, in)
	case op == insn.CallHelper:
		err = v.helper(s, in)
	default:
		err = abi.Lacks("only helpers and the program's own functions can be called, and not through a register")
	}
	if err == nil {
		s.at = next
	}
	return nil, err
}

func (v *verifier) move(s *state, in insn.Instruction) error {
	c, err := v.copyOperand(s, in)
	if err != nil {
		return err
	}
	if _, most := c.bits().Unsigned(); in.Size == 4 && most >= 1<<32 {
		c.value = numberIn(c.bits().Truncate(32))
	}
	*s.register(in.Dst) = c
	return nil
}

func (s *state) unary(in insn.Instruction) error {
	from := in.Dst
	if in.Op == insn.MovSX {
		from = in.Src
	}
	c, err := s.read(from)
	if err != nil {
		return err
	}
	set, width := c.bits(), 8*int(in.Size)
	switch in.Op {
	case insn.Neg:
		set = bounds.Apply(bounds.Sub, true, bounds.Exactly(0), set)
	case insn.MovSX:
		set = set.SignExtend(8 * int(in.Imm))
	case insn.Swap:
		if x, ok := set.Constant(); ok {
			set = bounds.Exactly(bits.ReverseBytes64(x) >> (64 - width))
		} else {
			set = bounds.Any()
		}
	}
	*s.register(in.Dst) = cell{value: numberIn(set.Truncate(width)), origin: c.origin}
	return nil
}

var operations = [...]bounds.Op{
	insn.Add: bounds.Add, insn.Sub: bounds.Sub, insn.Mul: bounds.Mul, insn.Div: bounds.Div, insn.Mod: bounds.Mod,
	insn.SDiv: bounds.SignedDiv, insn.SMod: bounds.SignedMod, insn.And: bounds.And, insn.Or: bounds.Or, insn.Xor: bounds.Xor,
	insn.Lsh: bounds.Lsh, insn.Rsh: bounds.Rsh, insn.Arsh: bounds.Arsh,
}

func (s *state) operands(in insn.Instruction) (a, b cell, err error) {
	if a, err = s.read(in.Dst); err == nil {
		b, err = s.operand(in)
	}
	return a, b, err
}

func (s *state) binary(in insn.Instruction) error {
	a, b, err := s.operands(in)
	if err != nil {
		return err
	}
	op, wide := operations[in.Op], in.Size == 8
	if op == bounds.Add && b.isMemory() {
		a, b = b, a
	}
	if !wide || op != bounds.Add && op != bounds.Sub || !a.isMemory() || b.kind != number {
		*s.register(in.Dst) = cell{value: numberIn(bounds.Apply(op, wide, a.bits(), b.bits())), origin: both(a.origin, b.origin)}
		return nil
	}
	if a.nullable {
		return fmt.Errorf("arithmetic on %v: test it for null first", a.value)
	}
	// The offset wraps as the address does, so it may stray anywhere until it is used.
	b.origin.require(precise)
	s.set(in.Dst, &value{referent: a.referent, set: bounds.Apply(op, true, a.set, b.set)})
	return nil
}

func (v *verifier) constant(s *state, in insn.Instruction) error {
	index, offset := int(uint32(in.Imm)), uint64(in.Imm)>>32
	switch {
	case in.Ref == insn.RefNone:
		s.set(in.Dst, numberIn(bounds.Exactly(uint64(in.Imm))))
	case in.Ref == insn.RefFunc:
		entry, _ := in.Target(s.at)
		s.set(in.Dst, &value{referent: referent{kind: function, entry: entry}})
	case in.Ref == insn.RefMapIndex && index < len(v.Maps):
		s.set(in.Dst, &value{referent: referent{kind: mapHandle, m: v.Maps[index]}})
	case in.Ref == insn.RefMapIndexValue && index < len(v.Maps) && v.Maps[index].Data != nil:
		s.set(in.Dst, &value{referent: referent{kind: mapValue, m: v.Maps[index]}, set: bounds.Exactly(offset)})
	default:
		return errors.New("the object has no such map or variable")
	}
	return nil
}
