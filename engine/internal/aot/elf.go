package aot

import (
	"debug/elf"
	"encoding/binary"
	"fmt"

	"xtop/engine/internal/amd64"
	"xtop/engine/internal/arm64"
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/link"
)

// A processor is what differs between targets.
type processor struct {
	machine elf.Machine
	compile func(insn.Program, emit.Options) (*emit.Code, error)
	// What to relocate in a load of an address, and in one through the global offset table.
	direct, indirect []field
	// The GNU property that lists the protections of control flow which the code keeps to, and their bits.
	property, protections uint32
}

type field struct {
	at, addend int
	kind       uint32
}

var processors = map[string]processor{
	"amd64": {
		elf.EM_X86_64, amd64.Compile,
		[]field{{3, -4, uint32(elf.R_X86_64_PC32)}},
		[]field{{3, -4, uint32(elf.R_X86_64_GOTPCREL)}},
		0xc0000002, 3, // IBT and shadow stacks
	},
	"arm64": {
		elf.EM_AARCH64, arm64.Compile,
		[]field{{0, 0, uint32(elf.R_AARCH64_ADR_PREL_PG_HI21)}, {4, 0, uint32(elf.R_AARCH64_ADD_ABS_LO12_NC)}},
		[]field{{0, 0, uint32(elf.R_AARCH64_ADR_GOT_PAGE)}, {4, 0, uint32(elf.R_AARCH64_LD64_GOT_LO12_NC)}},
		0xc0000000, 1, // BTI
	},
}

// The indexes of sections. The first four are those of their symbols too, and the clock's comes next.
const (
	textSection = 1 + iota
	rodataSection
	dataSection
	bssSection
	symtabSection
	strtabSection

	clockSymbol = bssSection + 1
)

// The arena is .bss, and from the offset dataStart on .data.
const dataStart = 1 << 40

// A File is a relocatable ELF object in the making. Its code holds no address, so it needs no dynamic relocation.
type File struct {
	processor
	text, rodata, data []byte
	bssSize            int
	constants          map[string]int // offsets in rodata
	functions          []function
	relocations        []elf.Rela64
}

type function struct {
	name        string
	start, size int
}

// NewFile returns an empty file for amd64 or arm64.
func NewFile(arch string) (*File, error) {
	p, ok := processors[arch]
	if !ok {
		return nil, fmt.Errorf("there is no processor called %q", arch)
	}
	return &File{processor: p, constants: map[string]int{}}, nil
}

func padded(b []byte, unit int) []byte { return append(b, make([]byte, -len(b)&(unit-1))...) }

// allocate returns the offset in the arena of a new map, which starts with first and goes on with zeros.
func (f *File) allocate(size int, first []byte) (start int) {
	if first == nil {
		start = f.bssSize
		f.bssSize += size + -size&(mapAlignment-1)
		return start
	}
	start = len(f.data)
	f.data = padded(append(append(f.data, first...), make([]byte, size-len(first))...), mapAlignment)
	return dataStart + start
}

// Add compiles a C function. With lent, its second argument is null or the memory for its frames and its thread.
func (f *File) Add(name string, p *link.Program, lent bool) error {
	code, err := f.compile(p.Code, emit.Options{Export: &emit.Export{Frames: int32(p.Frames), Thread: link.ThreadSize, Zeroed: link.ThreadState, Lent: lent}})
	if err != nil {
		return err
	}
	constants, known := f.constants[string(p.Constants)]
	if !known {
		constants, f.constants[string(p.Constants)] = len(f.rodata), len(f.rodata)
		f.rodata = padded(append(f.rodata, p.Constants...), 8)
	}
	for _, r := range code.Relocations {
		symbol, offset, fields := uint32(bssSection), r.Symbol.Imm, f.direct
		switch {
		case r.Indirect:
			symbol, fields = clockSymbol, f.indirect
		case r.Symbol.Ref == insn.RefConstants:
			symbol, offset = rodataSection, offset+int64(constants)
		case offset >= dataStart:
			symbol, offset = dataSection, offset-dataStart
		}
		for _, each := range fields {
			at := uint64(len(f.text) + r.Offset + each.at)
			f.relocations = append(f.relocations, elf.Rela64{Off: at, Info: elf.R_INFO(symbol, each.kind), Addend: offset + int64(each.addend)})
		}
	}
	f.functions = append(f.functions, function{name, len(f.text), len(code.Text)})
	f.text = padded(append(f.text, code.Text...), 16)
	return nil
}

func encode(value any) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, value) // every part has a fixed size
	return b
}

type stringTable []byte

func (t *stringTable) add(s string) uint32 {
	at := len(*t)
	*t = append(append(*t, s...), 0)
	return uint32(at)
}

func (f *File) symbols(names *stringTable) []elf.Sym64 {
	symbols := make([]elf.Sym64, 1)
	for section := uint16(textSection); section <= bssSection; section++ {
		symbols = append(symbols, elf.Sym64{Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_SECTION), Shndx: section})
	}
	// Where nothing defines it, its address is 0 and the helpers make the system call.
	symbols = append(symbols, elf.Sym64{Name: names.add("clock_gettime"), Info: elf.ST_INFO(elf.STB_WEAK, elf.STT_NOTYPE)})
	for _, each := range f.functions {
		symbols = append(symbols, elf.Sym64{
			Name: names.add(each.name), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Shndx: textSection, Value: uint64(each.start), Size: uint64(each.size),
		})
	}
	return symbols
}

// Bytes returns the file.
func (f *File) Bytes() []byte {
	const headerSize, sectionSize, relocationSize, gnuProperty, gnuName = 64, 64, 24, 5, 'G' | 'N'<<8 | 'U'<<16
	names := stringTable{0}
	sections := []struct {
		name     string
		kind     elf.SectionType
		flags    elf.SectionFlag
		header   elf.Section64
		contents []byte
	}{
		textSection:   {".text", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_EXECINSTR, elf.Section64{Addralign: 16}, f.text},
		rodataSection: {".rodata", elf.SHT_PROGBITS, elf.SHF_ALLOC, elf.Section64{Addralign: 8}, f.rodata},
		dataSection:   {".data", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_WRITE, elf.Section64{Addralign: mapAlignment}, f.data},
		bssSection:    {".bss", elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE, elf.Section64{Addralign: mapAlignment, Size: uint64(f.bssSize)}, nil},
		symtabSection: {".symtab", elf.SHT_SYMTAB, 0, elf.Section64{Addralign: 8, Entsize: elf.Sym64Size, Link: strtabSection, Info: clockSymbol}, encode(f.symbols(&names))},
		strtabSection: {".strtab", elf.SHT_STRTAB, 0, elf.Section64{Addralign: 1}, nil},

		{".rela.text", elf.SHT_RELA, elf.SHF_INFO_LINK, elf.Section64{Addralign: 8, Entsize: relocationSize, Link: symtabSection, Info: textSection}, encode(f.relocations)}, //nolint:misspell // ELF's name
		{".note.GNU-stack", elf.SHT_PROGBITS, 0, elf.Section64{Addralign: 1}, nil},                                                                                           // or the stack would be executable
		{".note.gnu.property", elf.SHT_NOTE, elf.SHF_ALLOC, elf.Section64{Addralign: 8}, encode([]uint32{4, 16, gnuProperty, gnuName, f.property, 4, f.protections, 0})},
	}
	for i := 1; i < len(sections); i++ {
		sections[i].header.Name = names.add(sections[i].name)
	}
	sections[strtabSection].contents = names

	file, headers := make([]byte, headerSize), make([]elf.Section64, 1)
	for _, s := range sections[1:] {
		h := s.header
		h.Type, h.Flags, h.Off, h.Size = uint32(s.kind), uint64(s.flags), uint64(len(file)), h.Size+uint64(len(s.contents))
		file, headers = padded(append(file, s.contents...), 16), append(headers, h)
	}
	copy(file, encode(elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_REL), Machine: uint16(f.machine), Version: uint32(elf.EV_CURRENT), Ehsize: headerSize,
		Shoff: uint64(len(file)), Shentsize: sectionSize, Shnum: uint16(len(headers)), Shstrndx: strtabSection,
	}))
	return append(file, encode(headers)...)
}
