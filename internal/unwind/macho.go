package unwind

import (
	"cmp"
	"debug/elf"
	"slices"

	"xtop/internal/elffile"
	"xtop/internal/unwind/internal/cfi"
	"xtop/internal/unwind/internal/compact"
)

// machORoots are the functions in which macOS starts a thread, by library. Their tables do not mark them.
var machORoots = map[string][]string{
	"/usr/lib/dyld":                           {"start", "_dyld_start"},
	"/usr/lib/system/libdyld.dylib":           {"start"}, // macOS 11
	"/usr/lib/system/libsystem_pthread.dylib": {"thread_start", "start_wqthread"},
}

type machOTable struct {
	rows  *compact.Table
	roots []elffile.Symbol
}

func openMachO(f *elffile.File, read cfi.Reader) *machOTable {
	cpu := compact.X86()
	if f.Machine == elf.EM_AARCH64 {
		cpu = compact.ARM64()
	}
	info, frames := cmp.Or(f.Section(".unwind_info"), &elf.Section{}), cmp.Or(f.Section(".eh_frame"), &elf.Section{})
	t := &machOTable{rows: compact.New(cpu, read, f.MachO.Base, info.Addr, info.Size, cfi.EHFrame(read, frames.Addr, frames.Size))}
	for _, name := range machORoots[f.MachO.Name] {
		if s, ok := f.LookupSymbol(name); ok {
			t.roots = append(t.roots, s)
		}
	}
	return t
}

func (t *machOTable) rule(addr uint64, returned bool) (rule, bool) {
	if slices.ContainsFunc(t.roots, func(s elffile.Symbol) bool { return addr-s.Addr < s.Size }) {
		return rule{kind: ruleRoot}, true
	}
	row, ok := t.rows.Row(addr, returned)
	if !ok {
		return rule{}, false
	}
	return compile(row), true
}
