package emit

import "xtop/engine/internal/insn"

// An Export makes the code a C function of up to five integers, which has its frames and its thread's state on the
// caller's stack. The sizes are multiples of 16.
type Export struct {
	Frames, Thread int32
	Zeroed         int32 // of Thread, at each call
	// With Lent, a second argument other than 0 is memory to use instead: FramesSize bytes, and then the thread's state.
	Lent bool
}

// Steps returns the amounts by which to lower the stack pointer. Touching the stack after each cannot miss a guard page.
func (e Export) Steps() (steps []int64) {
	const longest = 4096 - 16
	for left := int64(e.Frames + e.Thread); left > 0; left -= longest {
		steps = append(steps, min(left, longest))
	}
	return steps
}

// A Relocation is the start of what Target.Relocated emitted.
type Relocation struct {
	Offset   int
	Symbol   insn.Symbol
	Indirect bool // the symbol may be outside the linked file, or nowhere
}

func (u *Unit) relocate(t Target, dst insn.Reg, symbol insn.Symbol) {
	label, indirect := u.NewLabel(), symbol.Ref == insn.RefMap
	u.Bind(label)
	u.relocated = append(u.relocated, Relocation{int(label), symbol, indirect})
	t.Relocated(dst, indirect)
}

func (u *Unit) relocations() []Relocation {
	for i, r := range u.relocated {
		u.relocated[i].Offset = u.offset(Label(r.Offset))
	}
	return u.relocated
}
