package site

import (
	"fmt"
	"slices"
	"strings"

	"xtop/engine/internal/site/x86"
	"xtop/internal/gotab"
	"xtop/internal/symbols"
)

// Live reads a pointer at slot from a process, and returns it as an address of the file.
type Live func(slot uint64) (addr uint64, ok bool)

// Find returns the functions of a name, which is Go's or one that symbols.Find takes. For a function that the loader
// picks, such as memcpy, it returns the one that live shows was picked; where that cannot be told, or live is nil,
// all that could be.
func (f *File) Find(name string, live Live) ([]Func, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := f.findGo(name)
	if len(found) > 0 {
		return found, nil
	}
	for _, d := range symbols.Find(f.elf, f.options, name) {
		addrs := []uint64{d.Addr}
		if d.Indirect {
			if addrs = f.choices(d.Addr, live); len(addrs) == 0 {
				return nil, fmt.Errorf("the loader picks %s when the program starts, and its choice cannot be told", name)
			}
		}
		for _, addr := range addrs {
			fn := f.describe(d.Name, addr)
			fn.specialised = d.Specialised
			found = append(found, fn)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("function %s: %w", name, ErrNotFound)
	}
	return found, nil
}

func (f *File) describe(name string, addr uint64) Func {
	fn, isGo := f.goFunc(addr)
	return Func{Name: name, Addr: addr, Go: isGo, Assembly: isGo && fn.Flags&gotab.Assembly != 0}
}

// findGo finds a Go function, or all the instances of a generic one.
func (f *File) findGo(name string) (found []Func) {
	if f.golang == nil || name == "" {
		return nil
	}
	prefix := name
	if at := strings.IndexAny(name, "[)"); at > 0 {
		prefix = name[:at]
	}
	for fn := range f.golang.Named(prefix) {
		if full := fn.Name(); full == name || withoutTypes(full, "") == name || withoutTypes(full, "[...]") == name {
			found = append(found, f.describe(full, fn.Entry))
		}
	}
	// The wrappers between Go's two ABIs, and those that pass a generic function its types, have the name of the
	// function that they call. A call must count once.
	all := slices.Clone(found)
	found = slices.DeleteFunc(found, func(fn Func) bool {
		l, err := f.listing(fn.Addr)
		return err == nil && slices.ContainsFunc(l.insts, func(in instruction) bool {
			return in.Direct() && in.target() != fn.Addr && slices.ContainsFunc(all, func(other Func) bool { return other.Addr == in.target() })
		})
	})
	if len(found) == 0 {
		return all
	}
	return found
}

// withoutTypes replaces the type arguments in a Go name.
func withoutTypes(name, by string) string {
	first, last := strings.IndexByte(name, '['), strings.LastIndexByte(name, ']')
	if first < 0 || last < first {
		return name
	}
	return name[:first] + by + name[last+1:]
}

// choices returns the functions that a resolver may pick.
func (f *File) choices(resolver uint64, live Live) (addrs []uint64) {
	if live != nil {
		for r := range f.elf.Relocations() {
			if r.Symbol != 0 || r.Addend != resolver {
				continue
			}
			// Until the loader has run, the slot leads to no function's start.
			if addr, ok := live(r.Addr); ok && addr != resolver && f.startsFunction(addr) {
				return []uint64{addr}
			}
		}
	}
	l, err := f.listing(resolver)
	if err != nil {
		return nil
	}
	var named []uint64
	if f.isARM64() {
		named = l.addresses()
	} else {
		_, named = f.references(l)
	}
	return slices.DeleteFunc(named, func(addr uint64) bool { return !f.startsFunction(addr) })
}

func (f *File) startsFunction(addr uint64) bool {
	_, isStub := f.stubSlot(addr)
	r, ok := f.bounds(addr)
	return ok && !isStub && (r.Start == addr || slices.ContainsFunc(f.symbols(), func(s Range) bool { return s.Start == addr }))
}

// FuncAt returns the function that starts at addr. It has no Name.
func (f *File) FuncAt(addr uint64) (Func, error) {
	if !f.isCode(addr) {
		return Func{}, fmt.Errorf("address %#x is not in the file's code", addr)
	}
	return f.describe("", addr), nil
}

// At returns the point before the instruction at addr. A Refusal holds the point all the same.
func (f *File) At(addr uint64) (Point, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, err := f.listing(addr)
	if err != nil {
		p := Point{Kind: Instruction, Addr: addr}
		return p, &Refusal{p, err.Error()}
	}
	i, ok := l.index(addr)
	if !ok {
		return Point{}, fmt.Errorf("address %#x is inside the instruction at %#x", addr, l.insts[i].addr)
	}
	return l.point(Instruction, i), nil
}

// Entry returns the point that each call of fn passes once. Whether it can be patched is for Plan to say.
func (f *File) Entry(fn Func) (Point, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l, i, err := f.locate(fn.Addr)
	switch {
	case err != nil:
		return Point{Kind: Entry, Addr: fn.Addr, Go: fn.Go}, nil //nolint:nilerr // Plan gives the reason
	case l.golang != nil && l.golang.Flags&(gotab.SPWrite|gotab.TopFrame) != 0:
		return Point{}, fmt.Errorf("%s switches stacks for Go's runtime, and has no calls to count", l.golang.Name())
	case f.isARM64():
		i = l.entryARM64(i)
	case l.golang != nil:
		i = l.pastStackCheck(i)
	case l.insts[i].IsEndBranch() && i+1 < l.size && !l.branchesTo(fn.Addr):
		i++ // so that it still marks the function as a target
	}
	return l.point(Entry, i), nil
}

// CanTrap says why a breakpoint at the point's address, such as a kernel uprobe, would not see just what a hook does.
func (f *File) CanTrap(p Point) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch l, i, err := f.locate(p.Addr); {
	case err != nil: // its symbol says that a function starts there
	case p.Kind == Entry && l.branchesTo(p.Addr):
		return &Refusal{p, "a loop returns to the function's first instruction, and a uprobe would take that for a call"}
	case p.Kind == TailCall && l.insts[i].Flow == x86.Branch:
		return &Refusal{p, "the function may leave by a conditional jump, and a uprobe would not know if it does"}
	}
	return nil
}

func (l *listing) branchesTo(addr uint64) bool {
	return slices.ContainsFunc(l.insts, func(in instruction) bool { return in.Direct() && !in.Calls() && in.target() == addr })
}

// pastStackCheck skips the comparison of the stack pointer with the goroutine's limit, and its branch. When the
// stack must grow, or the goroutine is asked to yield, the function starts again from the top.
func (l *listing) pastStackCheck(first int) int {
	const longest, stackGuard, systemStackGuard = 6, 16, 24
	for i := first; i < first+longest && i+2 < l.size; i++ {
		in := &l.insts[i]
		if in.IsCompare() && in.Base == x86.R14 && (in.Disp == stackGuard || in.Disp == systemStackGuard) && l.insts[i+1].Flow == x86.Branch {
			return i + 2
		}
	}
	return first
}
