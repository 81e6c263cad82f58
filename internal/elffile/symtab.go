package elffile

import (
	"bufio"
	"bytes"
	"debug/elf"
	"iter"
	"math"
	"strings"

	"xtop/internal/machofile"
)

// maxSymbols bounds the work on a table; the largest programs have a few million.
const maxSymbols = 16 << 20

// A Symbol is an entry of a symbol table, without its name.
type Symbol struct {
	Addr, Size uint64
	NameOffset uint32
	Section    elf.SectionIndex
	Type       elf.SymType
	Bind       elf.SymBind
	Other      uint8 // its visibility, and the processor's flags
}

// A SymbolTable is .symtab or .dynsym, left in the file. That of a file which lacks it is empty.
type SymbolTable struct {
	file           *File
	entries, names Span
}

// Symtab returns the full symbol table, which stripped files lack.
func (f *File) Symtab() SymbolTable {
	if f.MachO != nil {
		return SymbolTable{f, Span(f.MachO.Symbols), Span(f.MachO.Strings)}
	}
	return f.sectionTable(elf.SHT_SYMTAB)
}

// Dynsym returns the dynamic symbol table, also of a file without section headers.
func (f *File) Dynsym() SymbolTable {
	if t := f.sectionTable(elf.SHT_DYNSYM); t.Len() > 0 {
		return t
	}
	tags := f.dynamic()
	if tags[elf.DT_SYMTAB] == 0 {
		return SymbolTable{file: f}
	}
	t := SymbolTable{f, f.SpanAt(tags[elf.DT_SYMTAB]), f.SpanAt(tags[elf.DT_STRTAB])}
	t.entries.Size = min(t.entries.Size, uint64(f.hashedSymbols())*uint64(t.entrySize()))
	return t
}

func (f *File) sectionTable(kind elf.SectionType) SymbolTable {
	s := f.SectionByType(kind)
	if s == nil || int(s.Link) >= len(f.Sections) {
		return SymbolTable{file: f}
	}
	return SymbolTable{f, SpanOf(s), SpanOf(f.Sections[s.Link])}
}

func (t SymbolTable) entrySize() int {
	if t.file.MachO != nil {
		return machofile.SymbolSize
	}
	return 8 + 2*t.file.wordSize()
}

// Len returns the number of entries that the table claims.
func (t SymbolTable) Len() int { return int(min(t.entries.Size/uint64(t.entrySize()), maxSymbols)) }

// All yields the entries with their index.
func (t SymbolTable) All() iter.Seq2[int, Symbol] {
	return func(yield func(int, Symbol) bool) {
		for i, b := range t.file.Records(t.entries, t.entrySize()) {
			if i == maxSymbols || !yield(i, t.decode(b)) {
				return
			}
		}
	}
}

// At reads one entry.
func (t SymbolTable) At(index uint32) (Symbol, bool) {
	b := make([]byte, t.entrySize())
	n, _ := t.file.Reader(t.entries).ReadAt(b, int64(index)*int64(len(b)))
	return t.decode(b), n == len(b)
}

// Name reads the name at a Symbol's NameOffset.
func (t SymbolTable) Name(offset uint32) string {
	name := StringAt(t.file.Reader(t.names), uint64(offset))
	if t.file.MachO != nil {
		return strings.TrimPrefix(name, machOPrefix)
	}
	return name
}

func (t SymbolTable) decode(b []byte) Symbol {
	if t.file.MachO != nil {
		return t.file.machOSymbol(b)
	}
	order := t.file.ByteOrder
	if len(b) == elf.Sym32Size {
		return Symbol{
			NameOffset: order.Uint32(b), Addr: uint64(order.Uint32(b[4:])), Size: uint64(order.Uint32(b[8:])),
			Type: elf.ST_TYPE(b[12]), Bind: elf.ST_BIND(b[12]), Section: elf.SectionIndex(order.Uint16(b[14:])),
		}
	}
	return Symbol{
		NameOffset: order.Uint32(b), Addr: order.Uint64(b[8:]), Size: order.Uint64(b[16:]),
		Type: elf.ST_TYPE(b[4]), Bind: elf.ST_BIND(b[4]), Other: b[5], Section: elf.SectionIndex(order.Uint16(b[6:])),
	}
}

// find looks for a definition by streaming over the names and then the entries. A global one wins.
func (t SymbolTable) find(name string) (found Symbol, ok bool) {
	const maxCandidates = 1 << 16
	// Linkers store a name as the tail of a longer one, so a match need not follow a NUL.
	candidates := map[uint32]bool{}
	for offset := range t.file.Search(t.names, []byte(name+"\x00")) {
		if candidates[uint32(offset)] = true; len(candidates) == maxCandidates {
			break
		}
	}
	if len(candidates) == 0 {
		return Symbol{}, false
	}
	for _, s := range t.All() {
		if !s.defined() || !candidates[s.NameOffset] {
			continue
		}
		if s.Bind != elf.STB_LOCAL {
			return s, true
		}
		if !ok {
			found, ok = s, true
		}
	}
	return found, ok
}

func (s Symbol) defined() bool { return s.Section != elf.SHN_UNDEF && s.Type != elf.STT_FILE }

// Lookup returns the address of a symbol that the file defines. It does not answer for an indirect function,
// whose address is that of its resolver.
func (f *File) Lookup(name string) (addr uint64, ok bool) {
	s, ok := f.LookupSymbol(name)
	if !ok || s.Type == elf.STT_GNU_IFUNC {
		return 0, false
	}
	return s.Addr, true
}

// LookupSymbol finds a definition among the dynamic symbols, which is quick, and then by reading all of .symtab.
func (f *File) LookupSymbol(name string) (Symbol, bool) {
	if s, ok := f.LookupDynamic(name); ok {
		return s, true
	}
	if f.MachO != nil {
		return f.Symtab().findByReading(name)
	}
	return f.Symtab().find(name)
}

// Containing yields the definitions whose names hold text, with their index. It streams over the names and then
// over the entries, and reads no other name.
func (t SymbolTable) Containing(text string) iter.Seq2[int, Symbol] {
	return func(yield func(int, Symbol) bool) {
		starts := t.startsBefore([]byte(text))
		if len(starts) == 0 {
			return
		}
		for i, s := range t.All() {
			if word := int(s.NameOffset / 64); word < len(starts) && starts[word]>>(s.NameOffset%64)&1 != 0 && s.defined() && !yield(i, s) {
				return
			}
		}
	}
}

// startsBefore returns a bit for each offset in the names, set if text follows it before a NUL does.
func (t SymbolTable) startsBefore(text []byte) (bits []uint64) {
	names := bufio.NewScanner(t.file.Reader(Span{t.names.Offset, min(t.names.Size, math.MaxUint32)}))
	names.Buffer(make([]byte, scanBytes), 16*MaxString)
	names.Split(func(data []byte, _ bool) (int, []byte, error) {
		if whole := bytes.LastIndexByte(data, 0) + 1; whole > 0 {
			return whole, data[:whole], nil
		}
		return 0, nil, nil
	})
	for base := 0; names.Scan(); base += len(names.Bytes()) {
		block := names.Bytes()
		for from := 0; from < len(block); {
			skip := bytes.Index(block[from:], text)
			if skip < 0 {
				break
			}
			hit := from + skip
			bits = append(bits, make([]uint64, (base+hit)/64+1-len(bits))...)
			for at := hit; at >= from && (at == hit || block[at] != 0); at-- {
				bits[(base+at)/64] |= 1 << ((base + at) % 64)
			}
			from = hit + 1
		}
	}
	return bits
}
