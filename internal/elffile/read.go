package elffile

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const (
	// MaxString is the length at which a string of a file is cut.
	MaxString = 64 << 10

	scanBytes     = 96 << 10
	maxNoteBytes  = 64 << 10
	maxZstdWindow = 128 << 20
)

// ErrTooLarge reports a section over the caller's limit.
var ErrTooLarge = errors.New("too large")

// A Span is a range of the file's bytes.
type Span struct {
	Offset, Size uint64
}

// Reader returns the bytes of a span. Reading stops at the end of the file.
func (f *File) Reader(s Span) *io.SectionReader {
	if s.Offset > math.MaxInt64 {
		s = Span{}
	}
	return io.NewSectionReader(f.r, int64(s.Offset), int64(min(s.Size, math.MaxInt64-s.Offset)))
}

// SpanAt returns the bytes from addr to the end of its segment; none if the file does not hold addr.
func (f *File) SpanAt(addr uint64) Span {
	for _, p := range f.Progs {
		if skip := addr - p.Vaddr; p.Type == elf.PT_LOAD && skip < p.Filesz {
			return Span{p.Off + skip, p.Filesz - skip}
		}
	}
	return Span{}
}

// SpanOf returns the bytes that a section, which may be nil, takes in the file.
func SpanOf(s *elf.Section) Span {
	if s == nil || s.Type == elf.SHT_NOBITS {
		return Span{}
	}
	return Span{s.Offset, s.FileSize}
}

// Holds reports whether the file reaches the end of the span, so that its size is not merely claimed.
func (f *File) Holds(s Span) bool {
	var last [1]byte
	n, _ := f.Reader(s).ReadAt(last[:], int64(s.Size-1))
	return n == 1
}

// StringAt reads the NUL-terminated string at an offset of r. It is empty when it cannot be read.
func StringAt(r io.ReaderAt, offset uint64) string {
	for size := 256; offset <= math.MaxInt64; size *= 16 {
		b := make([]byte, size)
		n, _ := r.ReadAt(b, int64(offset))
		if text, _, ended := bytes.Cut(b[:n], []byte{0}); ended || n == MaxString {
			return string(text)
		}
		if n < size {
			break
		}
	}
	return ""
}

// Records yields the fixed-size records of a span with their index. Each is valid until the next.
func (f *File) Records(s Span, size int) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		r := f.Reader(s)
		buf := make([]byte, max(1, min(scanBytes, r.Size())/int64(size))*int64(size))
		for index := 0; ; {
			n, err := io.ReadFull(r, buf)
			for b := buf[:n]; len(b) >= size; b = b[size:] {
				if !yield(index, b[:size]) {
					return
				}
				index++
			}
			if err != nil {
				return
			}
		}
	}
}

// Search yields the offsets within a span at which pattern occurs.
func (f *File) Search(s Span, pattern []byte) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		r := f.Reader(s)
		buf := make([]byte, scanBytes+len(pattern)-1)
		for base := 0; ; base += scanBytes {
			n, err := r.ReadAt(buf, int64(base))
			for at := 0; at < n; at++ {
				skip := bytes.Index(buf[at:n], pattern)
				if skip < 0 {
					break
				}
				if at += skip; !yield(uint64(base + at)) {
					return
				}
			}
			if err != nil {
				return
			}
		}
	}
}

// OpenSection streams the contents of a section, decompressing zlib and zstd. They are s.Size bytes long.
func (f *File) OpenSection(s *elf.Section) (io.ReadCloser, error) {
	stored := f.Reader(SpanOf(s))
	if s.Flags&elf.SHF_COMPRESSED == 0 {
		return io.NopCloser(stored), nil
	}
	r := bufio.NewReaderSize(stored, scanBytes)
	header := make([]byte, 3*f.wordSize())
	if _, err := io.ReadFull(r, header); err != nil {
		return nil, err
	}
	switch kind := elf.CompressionType(f.ByteOrder.Uint32(header)); kind {
	case elf.COMPRESS_ZLIB:
		return zlib.NewReader(r)
	case elf.COMPRESS_ZSTD:
		d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	default:
		return nil, fmt.Errorf("unknown compression %d", kind)
	}
}

// SectionData returns the decompressed contents of a section of at most limit bytes, or nil if there is none.
func (f *File) SectionData(name string, limit uint64) ([]byte, error) {
	s := f.Section(name)
	if SpanOf(s).Size == 0 {
		return nil, nil
	}
	if s.Size > limit {
		return nil, fmt.Errorf("section %s of %d bytes: %w", name, s.Size, ErrTooLarge)
	}
	if !f.Holds(SpanOf(s)) {
		return nil, fmt.Errorf("section %s: %w", name, io.ErrUnexpectedEOF)
	}
	r, err := f.OpenSection(s)
	if err != nil {
		return nil, fmt.Errorf("section %s: %w", name, err)
	}
	defer r.Close()
	// A compressed section only claims its size, so the buffer grows with what comes out.
	data := bytes.NewBuffer(make([]byte, 0, min(s.Size, 8*s.FileSize)+bytes.MinRead))
	if _, err := io.CopyN(data, r, int64(s.Size)); err != nil {
		return nil, fmt.Errorf("section %s: %w", name, err)
	}
	return data.Bytes(), nil
}

// BuildID returns the GNU build id or Mach-O's UUID in hexadecimal, or "" if there is none.
func (f *File) BuildID() string {
	const gnuBuildID = 3
	if f.MachO != nil {
		return hex.EncodeToString(f.MachO.UUID)
	}
	return hex.EncodeToString(f.Note("GNU", gnuBuildID))
}

// Note returns the contents of the first note with that owner and type, or nil.
func (f *File) Note(owner string, kind uint32) []byte {
	for _, p := range f.Progs {
		if p.Type == elf.PT_NOTE {
			if note := f.findNote(Span{p.Off, p.Filesz}, p.Align, owner, kind); note != nil {
				return note
			}
		}
	}
	// Go's linker leaves notes out of the segments, and those of a debug file may point anywhere.
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOTE {
			if note := f.findNote(SpanOf(s), s.Addralign, owner, kind); note != nil {
				return note
			}
		}
	}
	return nil
}

func (f *File) findNote(s Span, align uint64, owner string, kind uint32) []byte {
	const headerSize = 12
	if align != 8 {
		align = 4
	}
	roundUp := func(n uint64) uint64 { return (n + align - 1) &^ (align - 1) }
	b := make([]byte, min(s.Size, maxNoteBytes))
	n, _ := f.Reader(s).ReadAt(b, 0)
	for b = b[:n]; len(b) >= headerSize; {
		nameEnd := headerSize + uint64(f.ByteOrder.Uint32(b))
		start := roundUp(nameEnd)
		end := start + uint64(f.ByteOrder.Uint32(b[4:]))
		if end > uint64(len(b)) {
			break
		}
		if f.ByteOrder.Uint32(b[8:]) == kind && string(bytes.TrimRight(b[headerSize:nameEnd], "\x00")) == owner {
			return b[start:end]
		}
		b = b[min(roundUp(end), uint64(len(b))):]
	}
	return nil
}

func (f *File) wordSize() int {
	if f.Class == elf.ELFCLASS32 {
		return 4
	}
	return 8
}

func (f *File) word(b []byte) uint64 {
	if f.Class == elf.ELFCLASS32 {
		return uint64(f.ByteOrder.Uint32(b))
	}
	return f.ByteOrder.Uint64(b)
}

// uint32At reads one value of the loaded image.
func (f *File) uint32At(addr uint64) (uint32, bool) {
	var b [4]byte
	n, _ := f.ReadMemory(b[:], addr)
	return f.ByteOrder.Uint32(b[:]), n == len(b)
}
