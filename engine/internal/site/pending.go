package site

import (
	"errors"

	"xtop/internal/elffile"
	"xtop/internal/symbols"
)

// A File finds the sites of one ELF file. It is safe for concurrent use.
type File struct{}

// New returns the sites of f, which must stay open. The options lead to its debug file, for names.
func New(*elffile.File, symbols.Options) (*File, error) { return nil, errors.ErrUnsupported }

// Live reads a pointer at slot from a process, and returns it as an address of the file.
type Live func(slot uint64) (addr uint64, ok bool)

// Find returns the functions of a name. live may be nil.
func (f *File) Find(string, Live) ([]Func, error) { return nil, errors.ErrUnsupported }

// FuncAt returns the function that starts at addr.
func (f *File) FuncAt(uint64) (Func, error) { return Func{}, errors.ErrUnsupported }

// Entry returns the point that each call of fn passes once.
func (f *File) Entry(Func) (Point, error) { return Point{}, errors.ErrUnsupported }

// At returns the point before the instruction at addr.
func (f *File) At(uint64) (Point, error) { return Point{}, errors.ErrUnsupported }

// Exits returns the ways out of fn.
func (f *File) Exits(Func) (Exits, error) { return Exits{}, errors.ErrUnsupported }

// Markers returns the file's USDT markers.
func (f *File) Markers() ([]Marker, error) { return nil, errors.ErrUnsupported }

// Spec returns the marker's value in libbpf's __bpf_usdt_specs map, whose values have size bytes.
func (m Marker) Spec(size int, cookie uint64) ([]byte, error) { return nil, errors.ErrUnsupported }

// Syscalls returns the file's system call instructions, and the addresses of what may be others.
func (f *File) Syscalls() (found []Syscall, missed []uint64) { return nil, nil }

// Plan returns the patches that reach points, which must be all that are wanted in the file.
func (f *File) Plan([]Point) Plan { return Plan{} }

// A Patch reaches the points of one function.
type Patch struct {
	Points []Point
	// PushesReturn marks a patch that turns a call into a push and a jump, which a hardware shadow stack forbids.
	PushesReturn bool
}

// Equal reports whether two patches of one file make the same change.
func (p *Patch) Equal(*Patch) bool { return false }

// Window returns the addresses within which the whole trampoline must lie, in a process that adds bias to the file's.
func (p *Patch) Window(bias uint64) Range { return Range{} }

// Build returns the patch for a trampoline at addr.
func (p *Patch) Build(bias, addr uint64, hook Hook) (*Code, error) { return nil, errors.ErrUnsupported }
