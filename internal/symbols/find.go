package symbols

import (
	"debug/elf"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/elffile"
)

// A Definition is a function that a symbol table names.
type Definition struct {
	Name       string // demangled
	Addr, Size uint64
	// Indirect marks a function that the loader picks by calling the one at Addr.
	Indirect bool
	// Specialised marks a copy from which the compiler may have dropped arguments, or the result.
	Specialised bool
}

// Find returns the functions that f's symbols, or else those of its debug file, give a name to. The name is a
// symbol, a symbol and its version ("memcpy@GLIBC_2.2.5"), or what Demangle makes of one, with or without template
// arguments. Overloads and the copies that a compiler specialises all count; parts of a function do not.
func Find(f *elffile.File, o Options, name string) []Definition {
	q := newQuery(name)
	if q.name == "" {
		return nil
	}
	found := append(q.exported(f), q.among(f, f.Symtab())...)
	for _, open := range []func() *elffile.File{
		func() *elffile.File { return findDebugFile(f, o) },
		func() *elffile.File { return miniDebugInfo(f) },
	} {
		if len(found) > 0 {
			break
		}
		if other := open(); other != nil {
			found = q.among(other, other.Symtab())
		}
	}
	seen := map[uint64]bool{}
	return slices.DeleteFunc(found, func(d Definition) bool {
		repeated := seen[d.Addr]
		seen[d.Addr] = true
		return repeated
	})
}

type query struct {
	name, version string
	// text is in every symbol that can match, so that few need demangling.
	text string
}

var (
	identifier = regexp.MustCompile(`[A-Za-z_][A-Za-z0-9_]*`)
	// These are spelled by a code in a mangled name, and not by their letters.
	abbreviated = []string{
		"std", "operator", "new", "delete", "allocator", "basic_string", "string", "basic_istream", "istream", "basic_ostream",
		"ostream", "basic_iostream", "iostream", "anonymous", "namespace", "lambda", "closure", "shim", "vtable",
	}
)

func newQuery(name string) query {
	name, version, _ := strings.Cut(name, "@")
	q := query{name: name, version: strings.TrimPrefix(version, "@"), text: name}
	if identifier.FindString(name) == name || !strings.ContainsAny(name, ":< ") {
		return q
	}
	q.text = "_Z"
	scopes, _, _ := strings.Cut(withoutArguments(name), "operator")
	if strings.HasPrefix(name, "<") { // Rust's <T as Trait>::method
		scopes = name[strings.LastIndexByte(name, '>'):]
	}
	if scopes == "" && strings.HasPrefix(name, "operator") {
		return q
	}
	for _, word := range identifier.FindAllString(scopes, -1) {
		if !slices.Contains(abbreviated, word) {
			if q.text = word; word[0] != '_' { // Rust puts a separator before an underscore
				q.text = strconv.Itoa(len(word)) + word
			}
		}
	}
	return q
}

// withoutArguments removes the template arguments from a demangled name.
func withoutArguments(name string) string {
	var out []byte
	depth := 0
	for i := range len(name) {
		switch c := name[i]; {
		case depth == 0 && strings.HasPrefix(name[i:], "operator"):
			return string(out) + name[i:]
		case c == '<':
			depth++
		case c == '>' && depth > 0:
			depth--
		case depth == 0:
			out = append(out, c)
		}
	}
	return strings.ReplaceAll(strings.TrimSuffix(string(out), "::"), "::::", "::") // Rust writes f::<T>
}

func (q query) match(symbol string) (demangled string, ok bool) {
	if symbol == q.name {
		return Demangle(symbol), true
	}
	for _, suffix := range strings.Split(symbol[len(trimCloneSuffix(symbol)):], ".") {
		if suffix == "cold" || suffix == "part" || suffix == "__part" || suffix == "warm" {
			return "", false
		}
	}
	demangled = Demangle(symbol)
	return demangled, demangled == q.name || trimCloneSuffix(symbol) == q.name || withoutArguments(demangled) == q.name
}

var specialised = regexp.MustCompile(`\.(isra|constprop|specialized)\b`)

func define(s elffile.Symbol, symbol, name string) Definition {
	return Definition{Name: name, Addr: s.Addr, Size: s.Size, Indirect: s.Type == elf.STT_GNU_IFUNC, Specialised: specialised.MatchString(symbol)}
}

// exported searches the dynamic symbols. Without a version, it takes the one that a new program would get.
func (q query) exported(f *elffile.File) (found []Definition) {
	if s, ok := f.LookupDynamic(q.name); ok && q.version == "" && isCode(f, s) {
		return []Definition{define(s, q.name, Demangle(q.name))}
	}
	table := f.Dynsym()
	for i, s := range table.Containing(q.text) {
		symbol := table.Name(s.NameOffset)
		if name, ok := q.match(symbol); ok && isCode(f, s) {
			if version, superseded := f.Version(uint32(i)); q.version == version || q.version == "" && !superseded {
				found = append(found, define(s, symbol, name))
			}
		}
	}
	return found
}

// among searches a full symbol table, where a version is part of the name: f@OLD or f@@DEFAULT.
func (q query) among(f *elffile.File, table elffile.SymbolTable) (found []Definition) {
	for _, s := range table.Containing(q.text) {
		if !isCode(f, s) {
			continue
		}
		symbol, version, _ := strings.Cut(table.Name(s.NameOffset), "@")
		version, isDefault := strings.CutPrefix(version, "@")
		if name, ok := q.match(symbol); ok && (q.version == version || q.version == "" && isDefault) {
			found = append(found, define(s, symbol, name))
		}
	}
	return found
}
