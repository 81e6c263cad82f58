package symbols

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/elffile"
	"xtop/internal/fault"
	"xtop/internal/symbols/internal/debuginfo"
	"xtop/recorder"
)

// maxNumbers is the most numbers that are listed of one variable.
const maxNumbers = 64

// ErrNoVariable reports that a file defines no such variable.
var ErrNoVariable = errors.New("no such variable")

// A Variable is a global or static variable, or a part of one.
type Variable struct {
	Addr uint64 // as the file gives it
	// Behind leads on from Addr: for each, a pointer is read and the offset added to it.
	Behind []uint64
	Size   uint64
	// Numbers are what it holds. More is set if some are left out.
	Numbers []Number
	More    bool
}

// A Number is an integer, a pointer or a float within a variable.
type Number struct {
	Path         string // ".queue.length", or empty for the variable itself
	Offset, Size uint64
	Kind         recorder.NumberKind
}

// Variables returns the search for the variables of f, which must stay open. It takes a name as Find does, followed
// by any of .FIELD, ->FIELD and [INDEX], which need DWARF. Without that, a symbol of a number's size is a signed integer.
func Variables(f *elffile.File, o Options) func(expression string) (Variable, error) {
	m := newModule(f, o)
	return func(expression string) (Variable, error) {
		// Go's names hold dots, so the longest that is a symbol wins.
		for end := len(expression); end > 0; end = strings.LastIndexAny(expression[:end], ".[-") {
			if symbol, err := m.findVariable(expression[:end]); !errors.Is(err, ErrNoVariable) {
				if err != nil {
					return Variable{}, err
				}
				return m.describe(symbol, expression[:end], expression[end:])
			}
		}
		return Variable{}, ErrNoVariable
	}
}

func (m *module) findVariable(name string) (elffile.Symbol, error) {
	q := newQuery(name)
	found := slices.Concat(q.data(m.file.Symtab()), q.data(m.file.Dynsym()))
	if len(found) == 0 && m.debugFile() != nil {
		found = q.data(m.debugFile().Symtab())
	}
	if global := slices.IndexFunc(found, func(s elffile.Symbol) bool { return s.Bind != elf.STB_LOCAL }); global >= 0 {
		found = found[global : global+1]
	}
	switch {
	case len(found) == 0:
		return elffile.Symbol{}, ErrNoVariable
	case found[0].Type == elf.STT_TLS:
		return found[0], fault.New("Give the address of one thread's copy", "%s is thread-local", name)
	case slices.ContainsFunc(found, func(s elffile.Symbol) bool { return s.Addr != found[0].Addr }):
		return found[0], fault.New("Give the address of the one that you mean", "%d static variables are named %s", len(found), name)
	}
	return found[0], nil
}

// staticSuffix is what gcc adds to the name of a function's static variable.
var staticSuffix = regexp.MustCompile(`\.\d+$`)

func (q query) data(table elffile.SymbolTable) (found []elffile.Symbol) {
	for _, s := range table.Containing(q.text) {
		if s.Type == elf.STT_OBJECT || s.Type == elf.STT_TLS {
			symbol, _, _ := strings.Cut(table.Name(s.NameOffset), "@")
			if _, ok := q.match(symbol); ok || staticSuffix.ReplaceAllString(symbol, "") == q.name {
				found = append(found, s)
			}
		}
	}
	return found
}

var selector = regexp.MustCompile(`^(?:(?:\.|->)([\p{L}_$][\p{L}\p{N}_$]*)|\[(\d{1,12})\])`)

func (m *module) describe(symbol elffile.Symbol, name, path string) (Variable, error) {
	v := Variable{Addr: symbol.Addr}
	var t debuginfo.Type
	if m.dwarf() != nil {
		t = m.dwarf().TypeAt(symbol.Addr)
	}
	if t.Kind == debuginfo.Opaque {
		if path != "" {
			return v, fault.New("Build it with -g, install its debug file, or give an address", "the type of %s is not known", name)
		}
		t = debuginfo.Type{Kind: debuginfo.Signed, Size: symbol.Size}
	}
	for path != "" {
		step := selector.FindStringSubmatch(path)
		if step == nil {
			return v, fault.New("Follow the name with .FIELD, ->FIELD or [INDEX]", "cannot read %q after %s", path, name)
		}
		offset, part, err := v.partOf(t, name, step[1], step[2])
		if err != nil {
			return v, err
		}
		if n := len(v.Behind); n > 0 {
			v.Behind[n-1] += offset
		} else {
			v.Addr += offset
		}
		t, name, path = part, name+step[0], path[len(step[0]):]
	}
	v.Size = t.Size
	steps := maxTypeSteps
	if v.list(t, "", 0, &steps); len(v.Numbers) == 1 && v.Numbers[0].Size == v.Size {
		v.Numbers[0].Path = "" // an atomic, or another wrapper
	}
	return v, nil
}

// partOf takes a field or else an index. It follows a pointer, as Go does and as C's arrow does.
func (v *Variable) partOf(t debuginfo.Type, name, field, index string) (offset uint64, part debuginfo.Type, err error) {
	at, _ := strconv.ParseUint(index, 10, 64)
	if t.Kind == debuginfo.Pointer {
		if v.Behind, t = append(v.Behind, 0), t.Element(); field == "" {
			return at * t.Size, t, nil
		}
	}
	switch {
	case field == "" && t.Kind != debuginfo.Array:
		return 0, t, fault.New("Leave the index out", "%s is not an array", name)
	case field == "" && at >= t.Lengths[0] && t.Lengths[0] != 0:
		return 0, t, fault.New("Give a lower index", "%s has %d elements", name, t.Lengths[0])
	case field == "":
		part = t.Element()
		return at * part.Size, part, nil
	case t.Kind != debuginfo.Struct:
		return 0, t, fault.New("Leave the field out", "%s is not a struct", name)
	}
	var names []string
	for _, member := range t.Members() {
		if member.Name == field && member.Type.Size == 0 && member.Type.Kind != debuginfo.Array {
			return 0, t, fault.New("Choose another", "%s.%s is a bit field, or has no size", name, field)
		} else if member.Name == field {
			return member.Offset, member.Type, nil
		}
		names = append(names, member.Name)
	}
	const mostNamed = 16
	if len(names) > mostNamed {
		names = append(names[:mostNamed], "…")
	}
	return 0, t, fault.New("Its fields are: "+cmp.Or(strings.Join(names, ", "), "not described"), "%s has no field %s", name, field)
}

// maxTypeSteps ends the listing of a type that holds itself, or very many things that are no numbers.
const maxTypeSteps = 1024

var numberKinds = map[debuginfo.Kind]recorder.NumberKind{
	debuginfo.Signed: recorder.Signed, debuginfo.Unsigned: recorder.Unsigned, debuginfo.Pointer: recorder.Unsigned, debuginfo.Float: recorder.Float,
}

func (v *Variable) list(t debuginfo.Type, path string, offset uint64, steps *int) {
	if *steps--; *steps < 0 || v.More {
		v.More = true
		return
	}
	switch t.Kind {
	case debuginfo.Struct:
		for _, member := range t.Members() {
			v.list(member.Type, path+"."+member.Name, offset+member.Offset, steps)
		}
	case debuginfo.Array:
		element := t.Element()
		text := element.Size == 1 && path != "" // in a struct it is a name or padding, and would crowd the numbers out
		for i := uint64(0); i < t.Lengths[0] && !v.More && !text; i++ {
			v.list(element, fmt.Sprintf("%s[%d]", path, i), offset+i*element.Size, steps)
		}
	default:
		kind := numberKinds[t.Kind]
		if kind == "" || t.Size != 4 && t.Size != 8 && (kind == recorder.Float || t.Size != 1 && t.Size != 2) {
			return
		}
		if v.More = len(v.Numbers) == maxNumbers; !v.More {
			v.Numbers = append(v.Numbers, Number{path, offset, t.Size, kind})
		}
	}
}
