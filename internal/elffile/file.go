// Package elffile reads ELF files without loading them: only the bytes that are asked for are read, since a
// target's libraries can be gigabytes. The files are untrusted, and may shrink while they are open.
// A Mach-O image is presented in the same terms.
package elffile

import (
	"debug/elf"
	"fmt"
	"io"
	"sync"

	"xtop/internal/machofile"
)

// A File is an ELF image. It is safe for concurrent use.
type File struct {
	*elf.File
	// MachO is nil unless the file is made from one.
	MachO *machofile.File

	r       io.ReaderAt
	dynamic func() map[elf.DynTag]uint64
}

// New reads the headers of the image in r, which must stay open while the File is used.
func New(r io.ReaderAt) (*File, error) {
	f, err := readHeaders(r)
	if err != nil {
		return nil, fmt.Errorf("read ELF headers: %w", err)
	}
	file := &File{File: f, r: r}
	file.dynamic = sync.OnceValue(file.readDynamic)
	return file, nil
}

// Bias returns what to add to the file's addresses to get those of a process that maps the executable part of
// the file at fileOffset to start.
func (f *File) Bias(start, fileOffset uint64) (uint64, bool) {
	for _, p := range f.Progs {
		pageStart := p.Off &^ (max(p.Align, 1) - 1)
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && pageStart <= fileOffset && fileOffset < p.Off+p.Filesz {
			return start - fileOffset + p.Off - p.Vaddr, true
		}
	}
	return 0, false
}

// ReadMemory fills b with the file's bytes for addr, as far as the segment that holds addr goes.
func (f *File) ReadMemory(b []byte, addr uint64) (int, error) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz {
			return p.ReadAt(b, int64(addr-p.Vaddr))
		}
	}
	return 0, fmt.Errorf("address %#x is not in the file", addr)
}
