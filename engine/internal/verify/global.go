package verify

import (
	"fmt"

	"xtop/engine/internal/insn"
)

// fitsPrototype reports whether a call is to a global function, with the arguments that its types ask for.
// It returns the memory that they lend it. Any other call is followed like that of a static function.
func (v *verifier) fitsPrototype(s *state, entry int) (lent []place, fits bool) {
	sizes, global := v.Globals[entry]
	for i, size := range sizes {
		r := insn.R1 + insn.Reg(i)
		given, err := s.read(r)
		switch {
		case err != nil:
			return nil, false
		case size == 0:
		case given.isZero():
			given.origin.require(precise)
		default:
			p, err := v.locate(s, r, 0, uint64(size), reads|writes)
			if err != nil || !given.set.MultipleOf(slotSize) {
				return nil, false
			}
			lent = append(lent, p)
		}
	}
	return lent, global
}

// callGlobal verifies a function once for all arguments that fit its prototype, which is how programs written for
// the kernel stay within its limit on complexity.
func (v *verifier) callGlobal(s *state, entry int, lent []place) error {
	start, chain := &state{at: s.at}, []int{entry} // depth and recursion depend on the callers
	for _, f := range s.frames {
		start.frames, chain = append(start.frames, newFrame(f.entry, f.caller)), append(chain, f.entry)
	}
	key := fmt.Sprint(chain)
	result, done := v.results[key]
	if !done {
		var err error
		before := v.facts.Work
		if result, err = v.exploreGlobal(start, entry); err != nil {
			return err
		}
		v.results[key], v.costs[key] = result, v.facts.Work-before
	} else if err := v.charge(v.costs[key]); err != nil {
		return err
	}
	for _, p := range lent {
		s.overwrite(p, p.size)
	}
	s.forgetArguments()
	s.set(insn.R0, result)
	return nil
}

// exploreGlobal returns nil if the function may leave r0 uninitialised.
func (v *verifier) exploreGlobal(start *state, entry int) (result *value, err error) {
	for i, size := range v.Globals[entry] {
		given := unknown
		if size > 0 {
			given = &value{referent: referent{kind: argument, size: size}, nullable: true, id: v.newID()}
		}
		start.set(insn.R1+insn.Reg(i), given)
	}
	if err := start.call(entry); err != nil {
		return nil, err
	}
	result = unknown
	err = v.explore(start, func(end *state) error {
		if _, err := end.read(insn.R0); err != nil {
			result = nil
		}
		return end.checkReleased()
	})
	return result, err
}
