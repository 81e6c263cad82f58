package object

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"xtop/engine/internal/insn"
)

// The limits of an object. cilium/ebpf allocates and recurses as far as the file tells it to, and running out of
// memory or stack cannot be recovered from, so they are checked before it sees the file.
const (
	MaxFileSize  = 64 << 20
	maxSections  = 4096
	maxContents  = 256 << 20 // all sections together, .bss included; also all symbols together
	maxBTF       = 4 << 20
	maxSymbols   = 1 << 17
	maxName      = 1024
	maxCode      = 1 << 20 // instructions
	maxLinkedAll = 1 << 24 // programs times instructions, since each program gets its own copy of what it calls
)

// A site is an instruction, by its function and its offset in bytes there.
type site struct {
	function string
	offset   uint64
}

// An external is a symbol that the object uses and does not define.
type external struct {
	name string
	weak bool
}

// An image is an ELF file as far as it is read without cilium/ebpf.
type image struct {
	data     []byte
	sections []elf.Section64
	symbols  []elf.Sym64
	names    []byte // of the symbols
	table    []byte // the part of data that holds the symbols
}

var errDamaged = errors.New("its ELF tables are damaged or cut short")

func tooLarge(what string, limit int) error { return fmt.Errorf("it has more than %d %s", limit, what) }

// readImage checks the limits on a copy of data.
func readImage(data []byte) (*image, error) {
	var header elf.Header64
	_, err := binary.Decode(data, binary.LittleEndian, &header)
	switch {
	case len(data) > MaxFileSize:
		return nil, tooLarge("bytes", MaxFileSize)
	case err != nil || !bytes.HasPrefix(data, []byte(elf.ELFMAG)):
		return nil, errors.New("it is not an ELF file")
	case elf.Data(header.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64:
		return nil, errors.New("it is not 64-bit and little-endian")
	case elf.Machine(header.Machine) != elf.EM_BPF:
		return nil, fmt.Errorf("it holds code for %v", elf.Machine(header.Machine))
	case header.Shnum > maxSections:
		return nil, tooLarge("sections", maxSections)
	case header.Shstrndx >= header.Shnum || int(header.Shentsize) != binary.Size(elf.Section64{}) || header.Shoff > uint64(len(data)):
		return nil, errDamaged
	}
	im := &image{data: slices.Clone(data), sections: make([]elf.Section64, header.Shnum)}
	if _, err := binary.Decode(data[header.Shoff:], binary.LittleEndian, im.sections); err != nil {
		return nil, errDamaged
	}
	if err := im.checkSections(im.contents(im.sections[header.Shstrndx])); err != nil {
		return nil, err
	}
	return im, im.readSymbols()
}

// contents returns nil for a section that is not in the file.
func (im *image) contents(s elf.Section64) []byte {
	if size := uint64(len(im.data)); elf.SectionType(s.Type) == elf.SHT_NOBITS || s.Off > size || s.Size > size-s.Off {
		return nil
	}
	return im.data[s.Off:][:s.Size]
}

func nameAt(table []byte, offset uint32) (string, error) {
	if int(offset) >= len(table) {
		return "", errDamaged
	}
	name, _, _ := bytes.Cut(table[offset:], []byte{0})
	if len(name) > maxName {
		return "", tooLarge("bytes in a name", maxName)
	}
	return string(name), nil
}

func (im *image) checkSections(names []byte) error {
	var total uint64
	for _, s := range im.sections {
		name, err := nameAt(names, s.Name)
		if err != nil {
			return err
		}
		isBTF := name == ".BTF" || name == ".BTF.ext"
		switch total += min(s.Size, maxContents+1); {
		case elf.SectionType(s.Type) != elf.SHT_NOBITS && im.contents(s) == nil:
			return errDamaged
		case total > maxContents:
			return tooLarge("bytes of code and data", maxContents)
		case isBTF && s.Size > maxBTF:
			return tooLarge("bytes of "+name, maxBTF)
		case elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED != 0:
			return fmt.Errorf("its section %s is compressed", name)
		}
	}
	return nil
}

func (im *image) readSymbols() error {
	at := slices.IndexFunc(im.sections, func(s elf.Section64) bool { return elf.SectionType(s.Type) == elf.SHT_SYMTAB })
	if at < 0 || int(im.sections[at].Link) >= len(im.sections) {
		return errors.New("it has no symbol table")
	}
	im.table, im.names = im.contents(im.sections[at]), im.contents(im.sections[im.sections[at].Link])
	if len(im.table)/elf.Sym64Size > maxSymbols {
		return tooLarge("symbols", maxSymbols)
	}
	im.symbols = make([]elf.Sym64, len(im.table)/elf.Sym64Size)
	if _, err := binary.Decode(im.table, binary.LittleEndian, im.symbols); err != nil {
		return errDamaged
	}
	var total, code, functions uint64
	for _, s := range im.symbols {
		if _, err := nameAt(im.names, s.Name); err != nil {
			return err
		}
		total += min(s.Size, maxContents+1)
		if im.isFunction(s) {
			code += s.Size / insn.SlotSize
			functions++
		}
	}
	switch {
	case total > maxContents:
		return tooLarge("bytes of code and data", maxContents)
	case code > maxCode:
		return tooLarge("instructions", maxCode)
	case functions*code > maxLinkedAll:
		return tooLarge("functions times instructions", maxLinkedAll)
	}
	return nil
}

func (im *image) isFunction(s elf.Sym64) bool {
	return s.Size > 0 && int(s.Shndx) < len(im.sections) && elf.SectionFlag(im.sections[s.Shndx].Flags)&elf.SHF_EXECINSTR != 0
}

func (im *image) name(s elf.Sym64) string {
	name, _ := nameAt(im.names, s.Name) // checked by readSymbols
	return name
}

// strengthen makes weak symbols global in the file. Nothing is linked that could override them, and cilium/ebpf
// refuses the weak maps and options that libbpf's own headers declare.
func (im *image) strengthen() {
	const infoOffset = 4
	for i, s := range im.symbols {
		if elf.ST_BIND(s.Info) == elf.STB_WEAK {
			im.table[i*elf.Sym64Size+infoOffset] = elf.ST_INFO(elf.STB_GLOBAL, elf.ST_TYPE(s.Info))
		}
	}
}

// externals finds the instructions that refer to undefined symbols, which cilium/ebpf keeps to itself.
func (im *image) externals() map[site]external {
	type place struct{ section, offset uint64 }
	uses := map[place]elf.Sym64{}
	for _, s := range im.sections {
		if elf.SectionType(s.Type) != elf.SHT_REL {
			continue
		}
		for rest := im.contents(s); len(rest) >= 16 && len(uses) < maxCode; rest = rest[16:] {
			offset, symbol := binary.LittleEndian.Uint64(rest), int(elf.R_SYM64(binary.LittleEndian.Uint64(rest[8:])))
			if symbol < len(im.symbols) && elf.SectionIndex(im.symbols[symbol].Shndx) == elf.SHN_UNDEF {
				uses[place{uint64(s.Info), offset}] = im.symbols[symbol]
			}
		}
	}
	found := map[site]external{}
	for _, f := range im.symbols {
		for offset := uint64(0); im.isFunction(f) && offset < f.Size; offset += insn.SlotSize {
			if s, ok := uses[place{uint64(f.Shndx), f.Value + offset}]; ok {
				found[site{im.name(f), offset}] = external{im.name(s), elf.ST_BIND(s.Info) == elf.STB_WEAK}
			}
		}
	}
	return found
}
