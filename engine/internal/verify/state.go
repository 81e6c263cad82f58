package verify

import (
	"fmt"
	"iter"
	"slices"

	"xtop/engine/internal/bounds"
	"xtop/engine/internal/insn"
)

const (
	slotSize  = 8
	registers = int(insn.R10) // which is not stored
)

type frame struct {
	entry, caller int    // the function's first instruction, and the one that called it
	cells         []cell // the registers, then the slots from r10 downwards as far as they were written
}

// A reference is a record that the program has yet to release.
type reference struct{ id, at int }

// A state is what is known before one instruction on one path.
type state struct {
	at         int
	frames     []frame
	references []reference
	inherited  int // how many of them belong to the caller of the callback that is running
}

func newFrame(entry, caller int) frame { return frame{entry, caller, make([]cell, registers)} }

func (s *state) clone() *state {
	c := *s
	c.frames, c.references = slices.Clone(s.frames), slices.Clone(s.references)
	for i := range c.frames {
		c.frames[i].cells = slices.Clone(c.frames[i].cells)
	}
	return &c
}

func (s *state) size() (cells int) {
	for _, f := range s.frames {
		cells += len(f.cells)
	}
	return cells
}

// written yields every cell that has a value.
func (s *state) written() iter.Seq[*cell] {
	return func(yield func(*cell) bool) {
		for _, f := range s.frames {
			for i := range f.cells {
				if f.cells[i].value != nil && !yield(&f.cells[i]) {
					return
				}
			}
		}
	}
}

// cell returns an empty cell for a slot that is below all that were written.
func (f *frame) cell(i int) cell {
	if i < len(f.cells) {
		return f.cells[i]
	}
	return cell{}
}

func (s *state) depth() int { return len(s.frames) - 1 }

func (s *state) register(r insn.Reg) *cell { return &s.frames[s.depth()].cells[r] }

func (s *state) set(r insn.Reg, v *value) { *s.register(r) = cell{value: v} }

func (s *state) read(r insn.Reg) (cell, error) {
	if r == insn.R10 {
		return cell{value: &value{referent: referent{kind: stack, frame: s.depth()}}}, nil
	}
	c := *s.register(r)
	if c.value == nil {
		return c, fmt.Errorf("%v is not initialised", r)
	}
	c.origin.require(present)
	return c, nil
}

// operand reads the instruction's source register or its constant.
func (s *state) operand(in insn.Instruction) (cell, error) {
	if in.HasSrc {
		return s.read(in.Src)
	}
	return cell{value: numberIn(bounds.Exactly(uint64(in.Imm)))}, nil
}

// forgetArguments is what any call does to its caller's registers.
func (s *state) forgetArguments() { clear(s.frames[s.depth()].cells[:insn.R6]) }

func (s *state) referenceIndex(id int) int {
	return slices.IndexFunc(s.references, func(r reference) bool { return r.id == id })
}

// release ends a reservation, and turns the pointers to it into numbers.
func (s *state) release(id int) {
	s.references = slices.DeleteFunc(s.references, func(r reference) bool { return r.id == id })
	for c := range s.written() {
		if c.reference == id {
			c.value = unknown
		}
	}
}

func (s *state) checkReleased() error {
	if len(s.references) > s.inherited {
		return fmt.Errorf("the record reserved at instruction %d is neither submitted nor discarded", s.references[s.inherited].at)
	}
	return nil
}

// link gives c an id before it is copied, so that a test of either copy tells about both.
func (v *verifier) link(c *cell) {
	if _, constant := c.set.Constant(); c.id == 0 && (c.nullable || c.kind == number && !constant) {
		c.value = c.withID(v.newID())
	}
}

// copyOperand is operand for an instruction that copies all of it.
func (v *verifier) copyOperand(s *state, in insn.Instruction) (cell, error) {
	if in.HasSrc && in.Src != insn.R10 && s.register(in.Src).value != nil {
		v.link(s.register(in.Src))
	}
	return s.operand(in)
}
