package verify

import (
	"xtop/engine/internal/bounds"
	"xtop/engine/internal/object"
)

type kind uint8

const (
	number kind = iota
	context
	stack // offsets count from the frame's r10
	mapValue
	argument // memory that is lent to a global function
	record
	mapHandle
	function
)

// A referent is what a value points to.
type referent struct {
	kind      kind
	m         *object.Map // of a mapValue or a mapHandle
	frame     int         // of a stack pointer
	size      int         // of a record or an argument
	entry     int         // of a function
	reference int         // of a record: the id of its reservation
}

// A value is what is known of 8 bytes. States share values, so one never changes.
type value struct {
	referent
	set      bounds.Set // the number, or the pointer's offset
	nullable bool       // a pointer that may also be 0
	id       int        // values with the same id, unless it is 0, are copies of each other
}

var unknown = numberIn(bounds.Any())

func numberIn(set bounds.Set) *value { return &value{set: set} }

func (v *value) isMemory() bool { return v.kind >= context && v.kind <= record }

// bits returns the value as a number. Addresses are no secret from a program that can read its whole process,
// so any pointer may become a number, though never a pointer again.
func (v *value) bits() bounds.Set {
	if v.kind == number {
		return v.set
	}
	return unknown.set
}

func (v *value) isZero() bool { return v.kind == number && v.set == bounds.Set{} }

func (v *value) withID(id int) *value {
	changed := *v
	changed.id = id
	return &changed
}

func (v *value) String() string {
	text := "a number"
	switch v.kind {
	case context:
		text = "a pointer to the context"
	case stack:
		text = "a pointer to the stack"
	case mapValue:
		text = "a pointer to a value of " + v.m.Name
	case argument:
		text = "a pointer to an argument"
	case record:
		text = "a pointer to a ring buffer record"
	case mapHandle:
		text = "the map " + v.m.Name
	case function:
		text = "a function"
	}
	if v.nullable {
		text += " or null"
	}
	return text
}

// A need is how much the verdict depends on a value.
type need uint8

const (
	unused  need = iota
	present      // it must be initialised, and if it is a pointer, that pointer
	precise      // a number's range matters too
)

// An origin ties a value to the cells of earlier checkpoints that it was computed from, so that they learn what was
// needed of them. It gives liveness and precision without a pass backwards. A nil origin depends on no checkpoint.
type origin struct {
	need need
	from [2]*origin
}

func both(a, b *origin) *origin {
	switch {
	case a == nil || a == b:
		return b
	case b == nil:
		return a
	}
	return &origin{from: [2]*origin{a, b}}
}

func (o *origin) require(n need) {
	for todo := append(make([]*origin, 0, 8), o); len(todo) > 0; {
		o, todo = todo[len(todo)-1], todo[:len(todo)-1]
		for ; o != nil && o.need < n; o = o.from[0] {
			o.need = n
			if o.from[1] != nil {
				todo = append(todo, o.from[1])
			}
		}
	}
}

// A cell is a register or a stack slot. Its value is nil until it is first written.
type cell struct {
	*value
	origin *origin
	blank  uint8 // of a slot: a bit for each byte that is still uninitialised
}
