package elffile

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
)

// Package debug/elf allocates what the headers claim, and a sparse file can back any claim.
const (
	maxSegments     = 1024
	maxHeaderEntry  = 128
	maxSectionNames = 4 << 20
	maxNameCopies   = 64 << 20 // sections times the size of their names, each of which may be that long
)

// headerLayout gives the offsets in the file header, and in a section header, that depend on the class.
type headerLayout struct {
	word                      int
	shoff, phentsize          int // after the second come phnum, shentsize, shnum and shstrndx
	sectionFlags, sectionSize int
}

// readHeaders parses the headers within limits. A file whose section headers are damaged, missing or over the
// limits is read without them, as the loader reads it.
func readHeaders(r io.ReaderAt) (*elf.File, error) {
	header := make([]byte, 64)
	n, _ := r.ReadAt(header, 0)
	if n < len(header) || string(header[:4]) != elf.ELFMAG {
		return nil, errors.New("not an ELF file")
	}
	l := headerLayout{word: 8, shoff: 0x28, phentsize: 0x36, sectionFlags: 8, sectionSize: 32}
	if elf.Class(header[elf.EI_CLASS]) == elf.ELFCLASS32 {
		l = headerLayout{word: 4, shoff: 0x20, phentsize: 0x2a, sectionFlags: 8, sectionSize: 20}
	}
	var order binary.ByteOrder = binary.LittleEndian
	if elf.Data(header[elf.EI_DATA]) == elf.ELFDATA2MSB {
		order = binary.BigEndian
	}
	half := func(i int) uint64 { return uint64(order.Uint16(header[l.phentsize+2*i:])) }
	word := func(b []byte) uint64 {
		if l.word == 4 {
			return uint64(order.Uint32(b))
		}
		return order.Uint64(b)
	}
	if half(0) > maxHeaderEntry || half(1) > maxSegments {
		return nil, errors.New("too many segments")
	}

	entrySize, count, namesIndex := half(2), half(3), half(4)
	names := make([]byte, l.sectionSize+l.word)
	n, _ = r.ReadAt(names, int64(word(header[l.shoff:])+namesIndex*entrySize))
	size, flags := word(names[l.sectionSize:]), elf.SectionFlag(word(names[l.sectionFlags:]))
	if n == len(names) && namesIndex < min(count, uint64(elf.SHN_LORESERVE)) && entrySize <= maxHeaderEntry &&
		flags&elf.SHF_COMPRESSED == 0 && size <= maxSectionNames && size*count <= maxNameCopies {
		if f, err := elf.NewFile(withHeader{r, header}); err == nil {
			return f, nil
		}
	}
	clear(header[l.shoff:][:l.word])
	clear(header[l.phentsize+6:][:4])
	return elf.NewFile(withHeader{r, header})
}

// withHeader is a file with its first bytes replaced.
type withHeader struct {
	io.ReaderAt
	header []byte
}

func (w withHeader) ReadAt(b []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(b, offset)
	if 0 <= offset && offset < int64(len(w.header)) {
		copy(b[:n], w.header[offset:])
	}
	return n, err
}
