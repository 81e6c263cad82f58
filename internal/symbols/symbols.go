// Package symbols names machine code: functions from symbol tables, Go's tables, debug files and the kernel, and
// lines and inlined calls from DWARF. Tables stay in their files; memory holds only sorted addresses.
package symbols

import (
	"fmt"
	"os"
	"path"
	"sync"

	"xtop/internal/elffile"
	"xtop/internal/gotab"
	"xtop/internal/symbols/internal/debuginfo"
	"xtop/recorder"
)

// maxCachedNames bounds the demangled names that a module keeps.
const maxCachedNames = 4096

// Options say where a file came from. All but Path may be left out.
type Options struct {
	// Path is the file's as the target sees it, or "[vdso]".
	Path string
	// Open opens a regular file by its absolute path in the target's root, to find debug files.
	Open func(path string) (*os.File, error)
	// FuncStart returns the start of the function that holds addr, according to the unwind tables.
	FuncStart func(addr uint64) (uint64, bool)
}

// A module names the addresses of one file. Each source is loaded when the ones before it first fail to answer.
type module struct {
	Options
	file      *elffile.File
	goTable   func() *gotab.Table      // nil unless the file is Go
	debugFile func() *elffile.File     // nil unless there is one
	dwarf     func() *debuginfo.Reader // nil unless there is any
	tables    []func() *functionTable

	mu    sync.Mutex
	names map[uint64]string // by function start
}

// New returns the symbolizer of f, which must stay open. It does no work until it is asked.
func New(f *elffile.File, o Options) recorder.Symbolizer { return newModule(f, o) }

func newModule(f *elffile.File, o Options) *module {
	m := &module{Options: o, file: f, names: map[uint64]string{}}
	m.goTable = sync.OnceValue(func() *gotab.Table {
		t, _ := gotab.New(f) // a damaged table is as good as none
		return t
	})
	m.debugFile = sync.OnceValue(func() *elffile.File { return findDebugFile(f, o) })
	m.dwarf = sync.OnceValue(m.openDWARF)
	m.tables = []func() *functionTable{
		sync.OnceValue(func() *functionTable { return newFunctionTable(f, f.Symtab(), true) }),
		sync.OnceValue(func() *functionTable { return newFunctionTable(f, f.Dynsym(), false) }),
		sync.OnceValue(func() *functionTable { return symtabOf(m.debugFile()) }),
		sync.OnceValue(func() *functionTable { return symtabOf(miniDebugInfo(f)) }),
	}
	return m
}

func symtabOf(f *elffile.File) *functionTable {
	if f == nil {
		return &functionTable{}
	}
	return newFunctionTable(f, f.Symtab(), true)
}

// Function names the function that holds addr, or else labels it by file and start address.
func (m *module) Function(addr uint64) recorder.Symbol {
	if name := m.name(addr); name != "" {
		return recorder.Symbol{Name: name}
	}
	if start, ok := m.funcStart(addr); ok {
		addr = start
	}
	return recorder.Symbol{Name: fmt.Sprintf("%s+%#x", path.Base(m.Path), addr)}
}

func (m *module) funcStart(addr uint64) (uint64, bool) {
	if m.FuncStart == nil {
		return 0, false
	}
	return m.FuncStart(addr)
}

func (m *module) goFunc(addr uint64) (gotab.Func, bool) {
	if t := m.goTable(); t != nil {
		return t.Func(addr)
	}
	return gotab.Func{}, false
}

// name returns "" when nothing names the function at addr.
func (m *module) name(addr uint64) string {
	// Go's linker can put C code between Go functions, where the table's range overreaches but no depth is known.
	if f, ok := m.goFunc(addr); ok {
		if _, covered := f.SPDelta(addr); covered {
			return m.cached(f.Entry, f.Name)
		}
	}
	if name := m.stubName(addr); name != "" {
		return name
	}
	if name := m.symbolName(addr); name != "" {
		return name
	}
	return m.vdsoBodyName(addr)
}

func (m *module) symbolName(addr uint64) string {
	for _, load := range m.tables {
		table := load()
		if aliases := table.covering(addr, m.FuncStart); len(aliases) > 0 {
			return m.cached(aliases[0].start, func() string { return Demangle(table.bestName(aliases)) })
		}
	}
	return ""
}

func (m *module) cached(start uint64, read func() string) string {
	m.mu.Lock()
	name, ok := m.names[start]
	m.mu.Unlock()
	if ok {
		return name
	}
	name = read()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.names) >= maxCachedNames {
		clear(m.names)
	}
	m.names[start] = name
	return name
}
