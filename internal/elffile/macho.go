package elffile

import (
	"cmp"
	"debug/elf"
	"debug/macho"
	"encoding/binary"
	"strings"

	"xtop/internal/machofile"
)

// machOPrefix starts the symbol of every name that a compiler makes.
const machOPrefix = "_"

// machOSections are the names that differ by more than "__text" does from ".text".
var machOSections = map[string]string{
	"__debug_str_offs": ".debug_str_offsets",
	"__go_buildinfo":   ".go.buildinfo",
	"__go_module":      ".go.module",
}

var machOMachines = map[macho.Cpu]elf.Machine{macho.CpuAmd64: elf.EM_X86_64, macho.CpuArm64: elf.EM_AARCH64}

// FromMachO describes an image in ELF's terms: its segments as PT_LOAD, its sections and symbols under the names that
// they would have there, its exports as the dynamic symbols that LookupDynamic finds, and its UUID as the build id.
func FromMachO(m *machofile.File) *File {
	f := &File{MachO: m, r: m, dynamic: func() map[elf.DynTag]uint64 { return nil }}
	f.File = &elf.File{
		FileHeader: elf.FileHeader{
			Class: elf.ELFCLASS64, Data: elf.ELFDATA2LSB, ByteOrder: binary.LittleEndian, Type: elf.ET_DYN,
			Machine: machOMachines[m.CPU], Entry: m.Entry,
		},
		Sections: []*elf.Section{{}},
	}
	for _, s := range m.Segments {
		if s.Name == "__PAGEZERO" || s.Name == "__LINKEDIT" || s.Name == "__DWARF" {
			continue
		}
		header := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R, Off: s.Stored.Offset, Filesz: s.Stored.Size, Vaddr: s.Addr, Memsz: s.Size}
		if s.Write {
			header.Flags |= elf.PF_W
		}
		if s.Exec {
			header.Flags |= elf.PF_X
		}
		f.Progs = append(f.Progs, &elf.Prog{ProgHeader: header, ReaderAt: f.Reader(Span(s.Stored))})
	}
	for _, s := range m.Sections {
		header := elf.SectionHeader{
			Name: cmp.Or(machOSections[s.Name], "."+strings.TrimPrefix(s.Name, "__")), Type: elf.SHT_PROGBITS,
			Addr: s.Addr, Size: s.Size, Offset: s.Stored.Offset, FileSize: s.Stored.Size,
		}
		if s.Code {
			header.Flags = elf.SHF_EXECINSTR
		}
		f.Sections = append(f.Sections, &elf.Section{SectionHeader: header})
	}
	return f
}

// machOSymbol decodes an nlist_64. Entries for debuggers, and imported or absolute symbols, are undefined.
func (f *File) machOSymbol(b []byte) Symbol {
	const stab, typeMask, inSection, external = 0xe0, 0x0e, 0x0e, 1
	kind, s := b[4], Symbol{}
	if kind&stab == 0 && kind&typeMask == inSection {
		s = f.machODefinition(f.ByteOrder.Uint64(b[8:]))
		s.Section = elf.SectionIndex(b[5])
	}
	if s.NameOffset = f.ByteOrder.Uint32(b); kind&external != 0 {
		s.Bind = elf.STB_GLOBAL
	}
	return s
}

// machODefinition gives a symbol the type and size that Mach-O's lack, if a function starts there.
func (f *File) machODefinition(addr uint64) Symbol {
	if start, end, ok := f.MachO.Function(addr); ok && start == addr {
		return Symbol{Addr: addr, Size: end - start, Type: elf.STT_FUNC}
	}
	return Symbol{Addr: addr}
}

func (f *File) machOExport(name string) (Symbol, bool) {
	addr, ok := f.MachO.Exported(machOPrefix + name)
	if !ok {
		return Symbol{}, false
	}
	s := f.machODefinition(addr)
	s.Section, s.Bind = elf.SHN_ABS, elf.STB_GLOBAL // the trie does not say which section
	return s, true
}

func (f *File) machORelocations(yield func(Relocation) bool) {
	for addr, value := range f.MachO.Rebases() {
		if !yield(Relocation{Addr: addr, Addend: value}) {
			return
		}
	}
}

// findByReading is find for a table whose names lie among those of every library in the shared cache.
func (t SymbolTable) findByReading(name string) (Symbol, bool) {
	for _, s := range t.All() {
		if s.defined() && t.Name(s.NameOffset) == name {
			return s, true
		}
	}
	return Symbol{}, false
}
