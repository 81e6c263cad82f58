package site

import (
	"errors"
	"slices"

	"xtop/engine/internal/site/x86"
)

// TakesResult says why the callers of fn could not take a result of our own in its place.
func (f *File) TakesResult(fn Func) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case fn.specialised:
		return errors.New("the compiler has made this copy of it, whose arguments and result need not be the source's")
	case !f.setsResult(fn.Addr, map[uint64]bool{}):
		return errors.New("it returns no integer, and its callers may be keeping a value in the register for one")
	}
	return nil
}

// setsResult reports whether the function at addr, or one that it calls, is seen to write the result's register. Where
// none does, gcc lets callers keep values there.
func (f *File) setsResult(addr uint64, seen map[uint64]bool) bool {
	if _, isStub := f.stubSlot(addr); isStub {
		return true
	}
	l, err := f.listing(addr)
	if err != nil || seen[l.Start] || len(seen) == maxCallees {
		return false
	}
	seen[l.Start] = true
	var callees []uint64
	for i, in := range l.insts[:l.size] {
		switch {
		case f.isARM64() && l.setsX0(i), !f.isARM64() && in.SetsAX(), in.Flow == x86.CallIndirect, in.Flow == x86.JumpIndirect && !slices.Contains(l.switches, i):
			return true
		case in.Direct() && !l.Holds(in.target()):
			callees = append(callees, in.target())
		}
	}
	return slices.ContainsFunc(callees, func(callee uint64) bool { return f.setsResult(callee, seen) })
}
