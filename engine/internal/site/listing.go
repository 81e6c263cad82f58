package site

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"xtop/engine/internal/site/x86"
	"xtop/internal/gotab"
)

const (
	maxFunction = 4 << 20 // bytes
	maxPadding  = 64      // bytes after a function
	maxListed   = 1 << 20 // instructions that a File keeps decoded
)

var errNoBounds = errors.New("no symbol or unwind entry says where its function ends")

type instruction struct {
	x86.Inst
	addr uint64
}

func (in *instruction) end() uint64    { return in.addr + uint64(in.Len) }
func (in *instruction) target() uint64 { return in.end() + uint64(in.Imm) }
func (in *instruction) slot() uint64   { return in.end() + uint64(in.Disp) }

// A listing is a function or a cold part, decoded, with the padding after it. It does not change once made.
type listing struct {
	Range        // with the padding
	size   int   // instructions without the padding
	err    error // why it could not be decoded
	code   []byte
	insts  []instruction
	golang *gotab.Func
	// joint marks the code between two symbols, in which nothing says where functions begin.
	joint bool

	// entrances holds the addresses, here or elsewhere, that this code may reach other than by a direct branch.
	entrances []uint64
	tables    [][]uint64 // the jump tables, each with what follows it for as long as that looks like one
	// switches and tails are the indirect jumps that stay within the function and those that leave it.
	switches, tails []int
	// opaque marks code that may be entered at any instruction, or that depends on where it lies.
	opaque bool
}

// index returns the instruction that holds addr, and whether it starts there.
func (l *listing) index(addr uint64) (int, bool) {
	i := sort.Search(len(l.insts), func(i int) bool { return l.insts[i].end() > addr })
	return i, i < len(l.insts) && l.insts[i].addr == addr
}

func (l *listing) bytes(i int) []byte { return l.code[l.insts[i].addr-l.Start:][:l.insts[i].Len] }

func (l *listing) point(kind Kind, i int) Point {
	return Point{Kind: kind, Addr: l.insts[i].addr, Go: l.golang != nil}
}

// listing returns the code around addr.
func (f *File) listing(addr uint64) (*listing, error) {
	r, ok := f.bounds(addr)
	if !ok {
		return nil, errNoBounds
	}
	l := f.listings[r]
	if l == nil {
		if f.listed > maxListed {
			f.listed = 0
			clear(f.listings)
		}
		l = &listing{Range: r}
		l.err = f.decode(l)
		f.listings[r] = l
		f.listed += 1 + len(l.insts)
	}
	return l, l.err
}

// locate returns the code around addr, and the instruction that starts there.
func (f *File) locate(addr uint64) (*listing, int, error) {
	l, err := f.listing(addr)
	if err != nil {
		return nil, 0, err
	}
	i, ok := l.index(addr)
	if !ok {
		return nil, 0, errors.New("no instruction starts there")
	}
	return l, i, nil
}

func (f *File) decode(l *listing) error {
	size := l.End - l.Start
	if size > maxFunction {
		return fmt.Errorf("its function is larger than %d MB", maxFunction>>20)
	}
	if l.code = f.read(l.Start, size+maxPadding); uint64(len(l.code)) < size || !f.isCode(l.Start) {
		return errors.New("its function is not within the file's code")
	}
	l.joint = f.bare.Holds(l.Start) && !slices.ContainsFunc(f.symbolsIn(l.Range), func(s Range) bool { return s.Holds(l.Start) })
	if !l.joint && returnsFromSignal(l.code[:size]) {
		return errors.New("it returns from a signal handler, and unwinders know it by its bytes")
	}
	if fn, ok := f.goFunc(l.Start); ok {
		l.golang = &fn
	}
	if f.isARM64() {
		return f.decodeARM64(l)
	}
	l.insts = make([]instruction, 0, size/4+4)
	for at := uint64(0); at < size; {
		in, ok := x86.Decode(l.code[at:size])
		if !ok {
			return fmt.Errorf("its function holds data or an unknown instruction at %#x", l.Start+at)
		}
		l.insts = append(l.insts, instruction{in, l.Start + at})
		at += uint64(in.Len)
	}
	l.size = len(l.insts)
	if err := f.findEntrances(l); err != nil {
		return err
	}
	f.addPadding(l)
	return nil
}

// fallsOut reports whether the code runs on into what follows it. A call at the end is taken not to return.
func (l *listing) fallsOut() bool {
	for _, in := range slices.Backward(l.insts[:l.size]) {
		if !in.IsNop() {
			return in.Continues() && !in.Calls()
		}
	}
	return true
}

// addPadding extends a listing over the filler that aligns the next function.
func (f *File) addPadding(l *listing) {
	if l.insts[l.size-1].Continues() {
		return
	}
	for {
		in, ok := x86.Decode(l.code[l.End-l.Start:])
		if !ok || !in.IsFiller() {
			break
		}
		if _, taken := f.bounds(l.End); taken {
			return
		}
		l.insts = append(l.insts, instruction{in, l.End})
		l.End += uint64(in.Len)
	}
	if _, known := f.bounds(l.End); known {
		return
	}
	// A function that no table lists may start with a nop, but only at an aligned address.
	for limit := alignUp(l.insts[l.size-1].end()); l.End > limit || l.End < limit && len(l.insts) > l.size; {
		l.insts = l.insts[:len(l.insts)-1]
		l.End = l.insts[len(l.insts)-1].end()
	}
}
