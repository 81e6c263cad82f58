// Package abi lists what programs may use: contexts, maps and helpers, with their signatures. The verifier trusts
// these tables, so whatever implements an entry must keep to it.
package abi

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// A Profile is everything that one kind of processor offers.
type Profile struct {
	Contexts []Context
	Maps     map[ebpf.MapType]MapUse
	Helpers  map[asm.BuiltinFunc]Helper
	Aligned  bool // every access must be aligned, not only atomic ones and those to the stack
	Pads     bool // the holes in a structure on the stack are zeroed, as Facts.Padded asks, so helpers may read them

	MaxWork int                        // instructions in one run, if that is limited
	Costs   map[asm.BuiltinFunc]int    // of slow helpers, in instructions
	Refused map[asm.BuiltinFunc]string // why helpers that exist elsewhere are left out
}

// A Context is the read-only memory that r1 points to at entry.
type Context struct {
	Section string // the name of the program's section, or its part before a slash
	Size    int
}

// A MapUse is a set of things that helpers can do with a map.
type MapUse uint8

// The uses of maps.
const (
	Entries MapUse = 1 << iota // look up entries, whose values are aligned to 8 bytes
	Changes                    // add, replace and delete entries
	Records
	Events
	Programs // which must all take the caller's context
	Stacks
)

// An Arg is what a helper needs in one register.
type Arg uint8

// The kinds of argument. Key and Value follow a Map, and a size follows each Input or Output.
const (
	Number       Arg = iota // any initialised register
	Ctx                     // the context pointer, unchanged
	Map                     // a map that has the helper's MapUse
	Key                     // memory that holds a key of that map
	Value                   // memory that holds a value of that map
	Input                   // memory that the helper reads
	InputOrNull             // the same, or null with a size of 0
	Output                  // memory that the helper writes in full, even when it fails or a string is shorter
	Size                    // the bytes of the argument before, possibly 0
	ConstantSize            // the bytes of the record that the helper returns
	Record                  // a reserved record, which the helper releases
	Callback                // a function of an index below r1, and of r3
	Word                    // 8 aligned bytes that the helper writes
)

// A Result is what a helper leaves in r0.
type Result uint8

// The kinds of result.
const (
	AnyNumber    Result = iota
	Nothing             // r0 is left uninitialised
	Length              // a negative error number, or at most the Size argument
	ValueOrNull         // a value of the Map argument, which stays mapped until the program ends
	RecordOrNull        // aligned to 8 bytes; the program must release it
	NoReturn            // if it succeeds, the program has ended
)

// A Helper is the signature of a helper function. It changes no memory of the program's stack but its Output.
type Helper struct {
	Name   string
	Args   []Arg
	Result Result
	MapUse MapUse
}

// Lacks returns an error about something that the kernel may have and the engine does not. It is an errors.ErrUnsupported.
func Lacks(format string, args ...any) error { return lack{fmt.Errorf(format, args...)} }

type lack struct{ error }

func (lack) Is(target error) bool { return target == errors.ErrUnsupported }
