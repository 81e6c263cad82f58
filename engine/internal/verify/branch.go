package verify

import (
	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
)

var relations = [...]bounds.Relation{
	insn.JEq: bounds.Equal, insn.JNe: bounds.NotEqual, insn.JSet: bounds.Overlap,
	insn.JGt: bounds.Greater, insn.JGe: bounds.GreaterOrEqual, insn.JLt: bounds.Less, insn.JLe: bounds.LessOrEqual,
	insn.JSGt: bounds.SignedGreater, insn.JSGe: bounds.SignedGreaterOrEqual,
	insn.JSLt: bounds.SignedLess, insn.JSLe: bounds.SignedLessOrEqual,
}

// An outcome is one way that a branch can go.
type outcome struct {
	possible bool
	learn    func(*state)
}

func (v *verifier) branch(s *state, in insn.Instruction) (fork *state, err error) {
	a, b, err := s.operands(in)
	if err != nil {
		return nil, err
	}
	v.work += s.size()
	relation := relations[in.Op]
	taken, skipped := v.assume(in, relation, a, b), v.assume(in, relation.Not(), a, b)
	target, _ := in.Target(s.at)
	if taken.possible && skipped.possible {
		fork = s.clone()
		taken.learn(fork)
		fork.at = target
	} else {
		a.origin.require(precise)
		b.origin.require(precise)
	}
	if skipped.possible {
		skipped.learn(s)
		s.at++
	} else {
		// If neither way is possible, no run gets here, and it does no harm to go on.
		taken.learn(s)
		s.at = target
	}
	return fork, nil
}

func (v *verifier) assume(in insn.Instruction, relation bounds.Relation, a, b cell) outcome {
	if in.Size == 8 && (relation == bounds.Equal || relation == bounds.NotEqual) {
		switch isNull := relation == bounds.Equal; {
		case a.isMemory() && b.isZero():
			b.origin.require(precise)
			return v.assumeNull(in.Dst, a, isNull)
		case b.isMemory() && a.isZero():
			a.origin.require(precise)
			return v.assumeNull(in.Src, b, isNull)
		}
	}
	left, right, possible := bounds.Assume(relation, in.Size == 8, a.bits(), b.bits())
	return outcome{possible, func(s *state) {
		if !possible {
			return
		}
		from := both(a.origin, b.origin)
		s.narrow(in.Dst, a, left, from)
		if in.HasSrc {
			s.narrow(in.Src, b, right, from)
		}
	}}
}

func (s *state) narrow(r insn.Reg, was cell, set bounds.Set, from *origin) {
	if was.kind == number && was.set != set {
		s.replace(r, &value{set: set, id: was.id}, from)
	}
}

func (v *verifier) assumeNull(r insn.Reg, pointer cell, isNull bool) outcome {
	if !pointer.nullable {
		// Enough arithmetic brings any pointer to 0.
		return outcome{!isNull || v.checkBounds(pointer.value, pointer.set, 0) != nil, func(*state) {}}
	}
	return outcome{true, func(s *state) {
		if !isNull {
			s.replace(r, &value{referent: pointer.referent, set: pointer.set, id: pointer.id}, nil)
			return
		}
		s.replace(r, &value{id: pointer.id}, nil)
		if s.referenceIndex(pointer.reference) >= s.inherited {
			s.release(pointer.reference) // the reservation failed
		}
	}}
}

// replace puts what a test has shown in a register and in its copies.
func (s *state) replace(r insn.Reg, v *value, from *origin) {
	tested := s.register(r)
	for c := range s.written() {
		if c == tested || v.id != 0 && c.id == v.id {
			c.value, c.origin = v, both(c.origin, from)
		}
	}
}
