package recorder

// FrameKind says what sort of code a frame is in. Recordings store its values.
type FrameKind uint8

// The kinds of frame.
const (
	FrameNative FrameKind = iota
	FramePython
	FrameKernel // the operating system's
	FrameGPU
	FrameMarker // not code: "[signal]", "[stack cut]"
)

// A Symbol is a function and, where known, a place in its source.
type Symbol struct {
	Kind FrameKind
	Name string // demangled
	File string
	Line int
}

// A Symbolizer names the addresses of one module. The writer calls it off the sampling path, possibly after the
// process has gone, and possibly from several goroutines.
type Symbolizer interface {
	// Function names the function that holds addr. It is quick and always answers.
	Function(addr uint64) Symbol
	// Source returns the calls at addr with their lines, innermost inlined call first, or nil when there is no
	// debug information. It may take seconds the first time.
	Source(addr uint64) []Symbol
}

// A LateSymbolizer is the Symbolizer of generated code, which may be listed long after it has run. The writer asks again
// for each address until it has a name, or its segment ends.
type LateSymbolizer interface {
	Symbolizer
	// Lookup is Function, and reports false if the answer only stands in for a name.
	Lookup(addr uint64) (Symbol, bool)
}

// A Module is a file of machine code. Frames compare modules by pointer, so collectors keep one for each file.
type Module struct {
	Kind    FrameKind
	BuildID string // hexadecimal
	Path    string
	Symbols Symbolizer
}

// A Frame is one level of a stack: an address in a module, to be named later, or a symbol known at once.
type Frame struct {
	Module *Module
	// Addr is the address as the module's own tables give it. In a caller it lies inside the call instruction.
	Addr uint64
	// Symbol is set when Module is nil, or when the name is known and the address is not. Collectors
	// reuse the pointer and never change what it points to.
	Symbol *Symbol
	// Interpreter marks the native frames that run interpreted code. Views fold them away by default.
	Interpreter bool
}

// Cut says why a stack does not reach its root. Recordings store its values.
type Cut uint8

// The reasons for a cut.
const (
	Complete        Cut = iota
	CutNoUnwindInfo     // no rule covers an address
	CutStackCopy        // the copied stack bytes ran out
	CutUnknownCode      // an address lies in no known mapping
	CutTooDeep          // more frames than the limit
	CutInterpreter      // the interpreter's frames could not be read
)

// String gives the reason in words.
func (c Cut) String() string {
	switch c {
	case Complete:
		return "complete"
	case CutNoUnwindInfo:
		return "no unwind information"
	case CutStackCopy:
		return "stack copy ran out"
	case CutUnknownCode:
		return "unknown code"
	case CutTooDeep:
		return "too deep"
	case CutInterpreter:
		return "interpreter frames unreadable"
	}
	return "unknown reason"
}

// A Stack is a call path, leaf first.
type Stack struct {
	Frames []Frame
	Cut    Cut
}

// Rooted reports whether the native frames were followed as far as they are kept.
func (s Stack) Rooted() bool {
	return s.Cut == Complete || s.Cut == CutInterpreter || s.Cut == CutTooDeep
}
