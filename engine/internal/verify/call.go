package verify

import (
	"errors"
	"fmt"
	"slices"

	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
)

// call enters a function. It is verified anew for each call, with what is known of its arguments there.
func (s *state) call(entry int) error {
	if slices.ContainsFunc(s.frames, func(f frame) bool { return f.entry == entry }) {
		return errors.New("the call is recursive")
	}
	if len(s.frames) == insn.MaxFrames {
		return fmt.Errorf("calls nest more than %d deep", insn.MaxFrames)
	}
	callee := newFrame(entry, s.at)
	copy(callee.cells[insn.R1:insn.R6], s.frames[s.depth()].cells[insn.R1:insn.R6])
	s.forgetArguments()
	s.frames, s.at = append(s.frames, callee), entry
	return nil
}

// leave returns from a function, which need not have set r0.
func (s *state) leave() {
	result := *s.register(insn.R0)
	if result.value != nil && result.kind == stack && result.frame == s.depth() {
		result.value = unknown
	}
	s.at, s.frames = s.frames[s.depth()].caller+1, s.frames[:s.depth()]
	*s.register(insn.R0) = result
}

// exactRounds is how many rounds of a callback are followed before the limits that still move are given up.
const exactRounds = 3

// loop verifies a callback for any number of rounds. It widens the stacks of s until they hold all that a round can
// leave there, so s describes the start of every round, and the end of the last.
func (v *verifier) loop(s *state, entry int) error {
	count, shared := *s.register(insn.R1), *s.register(insn.R3)
	count.origin.require(precise)
	_, most := count.bits().Truncate(32).Unsigned()
	index := numberIn(bounds.Between(0, max(int64(most)-1, 0)))
	s.forgetArguments()
	// A round may change one copy of a value and leave the other.
	for _, f := range s.frames {
		for i := registers; i < len(f.cells); i++ {
			if c := &f.cells[i]; c.value != nil && c.id != 0 {
				c.value = c.withID(0)
			}
		}
	}
	before, roundWork := v.facts.Work, 0
	for round, grew := 0, true; grew; round++ {
		start := s.clone()
		start.inherited = len(s.references)
		start.set(insn.R1, index)
		*start.register(insn.R2) = shared
		if err := start.call(entry); err != nil {
			return err
		}
		grew = false
		err := v.explore(start, func(end *state) error {
			v.work += s.size()
			grew = s.absorb(end, round >= exactRounds) || grew
			return v.checkEnd(end)
		})
		if err != nil {
			return err
		}
		roundWork, v.facts.Work = max(roundWork, v.facts.Work-before), before
	}
	return v.charge(int(most) * roundWork)
}

// absorb makes the stacks of s hold what those of end do, and reports whether that changed them.
// What a callback initialises stays uninitialised, since it may run no round at all.
func (s *state) absorb(end *state, widen bool) (grew bool) {
	for depth, f := range s.frames {
		for i := registers; i < len(f.cells); i++ {
			if c, other := &f.cells[i], end.frames[depth].cell(i); c.value != nil {
				both(c.origin, other.origin).require(precise)
				joined := join(c.value, other.value, widen)
				grew = grew || *joined != *c.value
				c.value = joined
			}
		}
	}
	return grew
}

func join(a, b *value, widen bool) *value {
	union := bounds.Set.Union
	if widen {
		union = bounds.Set.Widen
	}
	switch atStart := (bounds.Set{}); {
	case a.referent == b.referent && (!a.nullable && !b.nullable || a.set == b.set):
		return &value{referent: a.referent, set: union(a.set, b.set), nullable: a.nullable || b.nullable}
	case a.kind == mapValue && a.set == atStart && b.isZero():
		return &value{referent: a.referent, nullable: true}
	case b.kind == mapValue && b.set == atStart && a.isZero():
		return &value{referent: b.referent, nullable: true}
	}
	return unknown
}
