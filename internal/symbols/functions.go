package symbols

import (
	"cmp"
	"debug/elf"
	"math"
	"slices"
	"sort"
	"strings"

	"xtop/internal/elffile"
)

const (
	maxAliases = 32 // identical code folding gives one address thousands of names
	maxNesting = 64 // how many entries back an enclosing function is looked for
)

// A function is a symbol-table entry reduced to what a search by address needs.
type function struct {
	start uint64
	size  uint32 // 0 for assembly that does not state it
	index uint32
}

// A functionTable holds the functions of one symbol table in order of address.
type functionTable struct {
	file      *elffile.File
	symbols   elffile.SymbolTable
	functions []function
	complete  bool // lists local functions too, so one ends where the next begins
}

func newFunctionTable(f *elffile.File, symbols elffile.SymbolTable, complete bool) *functionTable {
	// Counting first costs less than growing a slice of a million entries, and leaves no garbage.
	count := 0
	for _, s := range symbols.All() {
		if isCode(f, s) {
			count++
		}
	}
	functions := make([]function, 0, count)
	for i, s := range symbols.All() {
		if isCode(f, s) {
			functions = append(functions, function{s.Addr, uint32(min(s.Size, math.MaxUint32)), uint32(i)})
		}
	}
	slices.SortFunc(functions, func(a, b function) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(b.index, a.index))
	})
	return &functionTable{file: f, symbols: symbols, functions: functions, complete: complete}
}

func isCode(f *elffile.File, s elffile.Symbol) bool {
	if s.Section == elf.SHN_UNDEF || s.NameOffset == 0 {
		return false
	}
	if s.Type == elf.STT_NOTYPE && int(s.Section) < len(f.Sections) { // assembly without a .type directive
		section := f.Sections[s.Section]
		return section.Flags&elf.SHF_EXECINSTR != 0 && s.Addr-section.Addr < section.Size
	}
	return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC
}

// covering returns the aliases of the innermost function that holds addr. funcStart may be nil.
func (t *functionTable) covering(addr uint64, funcStart func(uint64) (uint64, bool)) []function {
	next := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].start > addr })
	for i, steps := next-1, 0; i >= 0 && steps < maxNesting; steps++ {
		f := t.functions[i]
		first := t.firstAlias(i)
		if addr-f.start < uint64(f.size) { // the last of a run of aliases is the largest
			return t.functions[max(first, i+1-maxAliases) : i+1]
		}
		i = first - 1
	}
	if next > 0 && t.functions[next-1].size == 0 && t.reaches(t.functions[next-1], addr, funcStart) {
		return t.functions[max(t.firstAlias(next-1), next-maxAliases):next]
	}
	return nil
}

func (t *functionTable) firstAlias(i int) int {
	return sort.Search(i, func(j int) bool { return t.functions[j].start >= t.functions[i].start })
}

// reaches reports whether a function of unknown size, the nearest before addr, holds it.
func (t *functionTable) reaches(f function, addr uint64, funcStart func(uint64) (uint64, bool)) bool {
	if addr == f.start || funcStart == nil {
		return addr == f.start
	}
	if start, ok := funcStart(addr); ok {
		// A signal trampoline's unwind entry starts a byte early, for unwinders that subtract one.
		return start == f.start || start+1 == f.start
	}
	s, _ := t.symbols.At(f.index)
	if !t.complete || int(s.Section) >= len(t.file.Sections) {
		return false
	}
	section := t.file.Sections[s.Section]
	return addr-section.Addr < section.Size
}

// bestName picks the name that a programmer would call: "read", not "__GI___libc_read".
func (t *functionTable) bestName(aliases []function) string {
	var best alias
	for _, f := range aliases {
		s, _ := t.symbols.At(f.index)
		name, _, _ := strings.Cut(t.symbols.Name(s.NameOffset), "@") // a version: "memcpy@@GLIBC_2.14"
		if strings.HasPrefix(name, "$") {
			continue // on Arm, "$x" marks the start of any code
		}
		if a := (alias{name, s.Bind == elf.STB_LOCAL}); name != "" && (best.name == "" || a.compare(best) < 0) {
			best = a
		}
	}
	return best.name
}

type alias struct {
	name  string
	local bool
}

// compare orders the names of one function, the best first.
func (a alias) compare(b alias) int {
	penalty := func(a alias) int {
		underscores := len(a.name) - len(strings.TrimLeft(a.name, "_"))
		if a.local {
			return 2*underscores + 1
		}
		return 2 * underscores
	}
	return cmp.Or(penalty(a)-penalty(b), len(a.name)-len(b.name), strings.Compare(a.name, b.name))
}
