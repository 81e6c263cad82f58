package insn

import (
	"errors"
	"slices"
)

// A Function is the instructions from index Start up to End.
type Function struct{ Start, End int }

// Functions splits p at the instructions that are called or have their address taken.
func (p Program) Functions() []Function {
	starts := []int{0}
	for at, in := range p {
		if target, _ := in.Target(at); in.Op == Call || in.Ref == RefFunc {
			starts = append(starts, target)
		}
	}
	slices.Sort(starts)
	starts = append(slices.Compact(starts), len(p))
	functions := make([]Function, len(starts)-1)
	for i := range functions {
		functions[i] = Function{starts[i], starts[i+1]}
	}
	return functions
}

// Check reports whether p has the shape that the verifier and the back ends rely on: every target is an instruction,
// only calls and exits leave a function, and nothing writes to R10.
func (p Program) Check() error {
	if len(p) == 0 {
		return errors.New("the program is empty")
	}
	for at, in := range p {
		if target, ok := in.Target(at); ok && (target < 0 || target >= len(p)) {
			return p.Errorf(at, "target %d is outside the program", target)
		} else if ok && p[target].Op == Filler {
			return p.Errorf(at, "target %d is inside a 64-bit constant", target)
		}
		if r, ok := in.Writes(); ok && r == R10 {
			return p.Errorf(at, "r10 is read-only")
		}
	}
	for _, f := range p.Functions() {
		if err := p.checkFunction(f); err != nil {
			return err
		}
	}
	return nil
}

func (p Program) checkFunction(f Function) error {
	for at := f.Start; at < f.End; at++ {
		if target, _ := p[at].Target(at); (p[at].Op.IsBranch() || p[at].Op == Goto) && (target < f.Start || target >= f.End) {
			return p.Errorf(at, "target %d is in another function", target)
		}
	}
	last := f.End - 1
	if p[last].Op == Filler {
		last--
	}
	if p[last].Op != Exit && p[last].Op != Goto {
		return p.Errorf(last, "a function must end with exit or goto")
	}
	return nil
}
