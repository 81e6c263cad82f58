// Package machofile reads 64-bit Mach-O images, from files or from memory, and only the bytes that are asked for.
// The images are untrusted. Package elffile presents one to the unwinder and the symbolizer.
//
// An image is a header, then load commands that place its segments and their sections, and locate the tables in its
// last segment, __LINKEDIT. A fat file holds an image for each of several processors.
package machofile

import (
	"bytes"
	"crypto/sha256"
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

const (
	headerSize  = 32
	maxCommands = 1 << 20 // bytes
	maxSections = 255     // a symbol has one byte for its section
	maxSegments = 256
	maxSlices   = 32
)

// The load commands that debug/macho does not name.
const (
	cmdIDDylib        = 0xd
	cmdIDDylinker     = 0xf
	cmdUUID           = 0x1b
	cmdDyldInfo       = 0x22
	cmdFunctionStarts = 0x26
	cmdMain           = 0x28
	cmdExportsTrie    = 0x33
	cmdChainedFixups  = 0x34
	cmdRequired       = 0x80000000 // a flag on the others
)

var (
	le = binary.LittleEndian

	errNotMachO = errors.New("not a 64-bit Mach-O image")
)

// A File is one image. It is safe for concurrent use.
type File struct {
	io.ReaderAt // from the header on

	CPU  macho.Cpu
	UUID []byte // nil if the linker left it out
	// ID is the UUID, or else a digest of the load commands.
	ID [16]byte
	// Name is the path that a library or the loader gives itself.
	Name string
	// Base is the address of the header, and Entry that of main, or 0.
	Base, Entry uint64
	// Program is set for an executable, and Cached for a part of the shared cache.
	Program, Cached bool

	Segments []Segment
	Sections []Section // a symbol counts them from 1
	// Symbols is an array of nlist_64, whose names are in Strings.
	Symbols, Strings Span

	indirect, exports, starts, fixups Span
	functions                         func() []uint32
}

// A Span is a range of a File's bytes.
type Span struct{ Offset, Size uint64 }

// A Segment is a range of addresses, which starts with the bytes of Stored.
type Segment struct {
	Name        string
	Addr, Size  uint64
	Stored      Span
	Write, Exec bool
}

// A Section is a part of a segment. Stored is empty if the file has none of its bytes.
type Section struct {
	Name       string
	Addr, Size uint64
	Stored     Span
	Code       bool

	firstStub, stubSize uint32 // for a section of stubs
}

// Slices returns the images of a thin or fat file, which must stay open. Those that are damaged or not 64-bit are left out.
func Slices(r io.ReaderAt) (files []*File) {
	for _, slice := range slicesOf(r) {
		if f, err := parse(within(r, slice)); err == nil {
			files = append(files, f)
		}
	}
	return files
}

// slicesOf reads a fat header, which is big-endian: a count, then for each slice two words for its processor, its
// offset and its size.
func slicesOf(r io.ReaderAt) (slices []Span) {
	const narrowEntry, wideEntry = 20, 32
	be := binary.BigEndian
	b := make([]byte, 8+maxSlices*wideEntry)
	_, _ = r.ReadAt(b, 0) // what is missing reads as empty slices
	magic := be.Uint32(b)
	if magic != macho.MagicFat && magic != macho.MagicFat+1 {
		return []Span{{0, math.MaxInt64}}
	}
	for i := range min(be.Uint32(b[4:]), maxSlices) {
		if e := b[8+i*narrowEntry:]; magic == macho.MagicFat {
			slices = append(slices, Span{uint64(be.Uint32(e[8:])), uint64(be.Uint32(e[12:]))})
		} else {
			e = b[8+i*wideEntry:]
			slices = append(slices, Span{be.Uint64(e[8:]), be.Uint64(e[16:])})
		}
	}
	return slices
}

func within(r io.ReaderAt, s Span) *io.SectionReader {
	if s.Offset > math.MaxInt64 {
		s = Span{}
	}
	return io.NewSectionReader(r, int64(s.Offset), int64(min(s.Size, math.MaxInt64-s.Offset)))
}

// Memory reads an address space.
type Memory interface {
	// ReadMemory fills b from addr. It returns the number of bytes read, and an error if that is not len(b).
	ReadMemory(b []byte, addr uint64) (int, error)
}

type fromAddress struct {
	Memory
	addr uint64
}

func (m fromAddress) ReadAt(b []byte, offset int64) (int, error) {
	return m.ReadMemory(b, m.addr+uint64(offset))
}

// Loaded returns the image whose header is at an address of m. Its offsets are distances from there in memory, since
// the segments of a cached image lie far apart and in several files.
func Loaded(m Memory, addr uint64) (*File, error) {
	f, err := parse(fromAddress{m, addr})
	if err != nil {
		return nil, fmt.Errorf("image at %#x: %w", addr, err)
	}
	for i, s := range f.Segments {
		f.Segments[i].Stored.Offset = s.Addr - f.Base
		if s.Name == "__LINKEDIT" {
			for _, table := range []*Span{&f.Symbols, &f.Strings, &f.indirect, &f.exports, &f.starts} {
				table.Offset += s.Addr - f.Base - s.Stored.Offset
			}
		}
	}
	for i, s := range f.Sections {
		f.Sections[i].Stored.Offset = s.Addr - f.Base
	}
	f.fixups = Span{} // the loader has overwritten the chains
	return f, nil
}

func parse(r io.ReaderAt) (*File, error) {
	const inCache = 0x80000000
	var head [headerSize]byte
	if n, _ := r.ReadAt(head[:], 0); n < len(head) {
		return nil, errNotMachO
	}
	header := decode[macho.FileHeader](head[:])
	if header.Magic != macho.Magic64 || header.Cmdsz > maxCommands {
		return nil, errNotMachO
	}
	commands := make([]byte, header.Cmdsz)
	if n, _ := r.ReadAt(commands, headerSize); n < len(commands) {
		return nil, fmt.Errorf("read load commands: %w", io.ErrUnexpectedEOF)
	}
	f := &File{ReaderAt: r, CPU: header.Cpu, Program: header.Type == macho.TypeExec, Cached: header.Flags&inCache != 0}
	for rest := commands; len(rest) >= 8; {
		size := le.Uint32(rest[4:])
		if size < 8 || size > uint32(len(rest)) {
			return nil, errors.New("damaged load command")
		}
		f.add(rest[:size])
		rest = rest[size:]
	}
	text, ok := f.Text()
	if !ok {
		return nil, errors.New("no __TEXT segment")
	}
	if f.Base = text.Addr; f.Entry != 0 {
		f.Entry += f.Base
	}
	if copy(f.ID[:], f.UUID) == 0 {
		sum := sha256.Sum256(commands)
		copy(f.ID[:], sum[:])
	}
	f.functions = sync.OnceValue(f.readFunctionStarts)
	return f, nil
}

// decode returns zeros if b is too short.
func decode[T any](b []byte) (value T) {
	_, _ = binary.Decode(b, le, &value)
	return value
}

func (f *File) add(command []byte) {
	var words [16]uint32
	for i := range min(len(words), len(command)/4) {
		words[i] = le.Uint32(command[4*i:])
	}
	table := func(word int, entrySize uint64) Span {
		return Span{uint64(words[word]), uint64(words[word+1]) * entrySize}
	}
	switch macho.LoadCmd(words[0] &^ cmdRequired) {
	case macho.LoadCmdSegment64:
		f.addSegment(command)
	case macho.LoadCmdSymtab:
		f.Symbols, f.Strings = table(2, SymbolSize), table(4, 1)
	case macho.LoadCmdDysymtab:
		f.indirect = table(14, 4)
	case cmdDyldInfo:
		f.exports = table(10, 1)
	case cmdExportsTrie:
		f.exports = table(2, 1)
	case cmdFunctionStarts:
		f.starts = table(2, 1)
	case cmdChainedFixups:
		f.fixups = table(2, 1)
	case cmdMain:
		f.Entry = uint64(words[2])
	case cmdUUID:
		if len(command) == 8+len(f.ID) {
			f.UUID = bytes.Clone(command[8:])
		}
	case cmdIDDylib, cmdIDDylinker:
		f.Name = terminated(command[min(words[2], uint32(len(command))):])
	}
}

func (f *File) addSegment(command []byte) {
	const (
		segmentSize, sectionSize = 72, 80
		write, exec              = 2, 4
		typeMask, stubs          = 0xff, 8
		instructions             = 0x80000400 // only those, or some
	)
	if len(command) < segmentSize || len(f.Segments) == maxSegments {
		return
	}
	s := decode[macho.Segment64](command)
	f.Segments = append(f.Segments, Segment{
		Name: terminated(s.Name[:]), Addr: s.Addr, Size: s.Memsz, Stored: Span{s.Offset, s.Filesz},
		Write: s.Prot&write != 0, Exec: s.Prot&exec != 0,
	})
	for b := command[segmentSize:]; len(b) >= sectionSize && len(f.Sections) < maxSections; b = b[sectionSize:] {
		h := decode[macho.Section64](b)
		section := Section{Name: terminated(h.Name[:]), Addr: h.Addr, Size: h.Size, Code: h.Flags&instructions != 0}
		if h.Offset != 0 { // which it is for zero-filled data, and for the code that a dSYM describes
			section.Stored = Span{uint64(h.Offset), h.Size}
		}
		if h.Flags&typeMask == stubs {
			section.firstStub, section.stubSize = h.Reserve1, h.Reserve2
		}
		f.Sections = append(f.Sections, section)
	}
}

func terminated(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

// Text returns the segment that holds the header and the code.
func (f *File) Text() (Segment, bool) {
	for _, s := range f.Segments {
		if s.Name == "__TEXT" {
			return s, true
		}
	}
	return Segment{}, false
}

// CodeAt returns the section of code that holds addr.
func (f *File) CodeAt(addr uint64) (Section, bool) {
	for _, s := range f.Sections {
		if s.Code && addr-s.Addr < s.Size {
			return s, true
		}
	}
	return Section{}, false
}
