package symbols

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"sync/atomic"

	"xtop/internal/elffile"
	"xtop/internal/nameless"
	"xtop/internal/symbols/internal/debuginfo"
	"xtop/recorder"
)

// A compressed section cannot be read in pieces, so it is expanded: into memory if small, else into a file.
const (
	maxExpandedInMemory = 64 << 10
	maxExpandedSection  = 512 << 20
	maxExpandedInAll    = 2 << 30
)

var expandedBytes atomic.Int64

// Source returns the calls at addr, innermost first. The last has the name that Function gives.
func (m *module) Source(addr uint64) []recorder.Symbol {
	var symbols []recorder.Symbol
	if f, ok := m.goFunc(addr); ok {
		for _, call := range f.Calls(addr) {
			symbols = append(symbols, recorder.Symbol{Name: call.Name, File: call.File, Line: call.Line})
		}
	}
	if symbols != nil || m.dwarf() == nil {
		return symbols
	}
	for _, call := range m.dwarf().Calls(addr) {
		symbols = append(symbols, recorder.Symbol{Name: cmp.Or(Demangle(call.Name), "[inlined]"), File: call.File, Line: call.Line})
	}
	if len(symbols) > 0 {
		symbols[len(symbols)-1].Name = m.Function(addr).Name
	}
	return symbols
}

// openDWARF returns nil when neither the file nor a debug file has any.
func (m *module) openDWARF() *debuginfo.Reader {
	hasDWARF := func(f *elffile.File) bool {
		return f != nil && f.Data == elf.ELFDATA2LSB && elffile.SpanOf(f.Section(".debug_info")).Size > 0
	}
	f := m.file
	if !hasDWARF(f) {
		if f = m.debugFile(); !hasDWARF(f) {
			return nil
		}
	}
	main := dwarfFile(f)
	main.Supplement = func() *debuginfo.File {
		if shared := m.findSupplement(f); shared != nil {
			return dwarfFile(shared)
		}
		return nil
	}
	return debuginfo.New(main)
}

func dwarfFile(f *elffile.File) *debuginfo.File {
	low, high := ^uint64(0), uint64(0)
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			low, high = min(low, s.Addr), max(high, s.Addr+s.Size)
		}
	}
	return &debuginfo.File{
		Section: func(name string) *io.SectionReader { return sectionReader(f, f.Section(name)) },
		IsCode:  func(addr uint64) bool { return low <= addr && addr < high },
	}
}

// findSupplement opens the file that dwz made of what a package's debug files had in common, or returns nil.
func (m *module) findSupplement(f *elffile.File) *elffile.File {
	link, _ := f.SectionData(".gnu_debugaltlink", maxLinkBytes)
	nameBytes, idBytes, _ := bytes.Cut(link, []byte{0})
	name, id := string(nameBytes), hex.EncodeToString(idBytes)
	// A relative name starts where the debug file really is, which for a link under .build-id we do not know.
	paths := []string{name, path.Join(debugRoot, ".dwz", path.Base(name)), path.Join(path.Dir(m.Path), name)}
	return m.openMatching(slices.Concat(buildIDPaths(id), paths), hasBuildID(id))
}

// sectionReader returns nil for a section that is missing, damaged or too large to expand.
func sectionReader(f *elffile.File, s *elf.Section) *io.SectionReader {
	if s == nil || s.Flags&elf.SHF_COMPRESSED == 0 {
		return f.Reader(elffile.SpanOf(s))
	}
	if s.Size <= maxExpandedInMemory {
		data, _ := f.SectionData(s.Name, maxExpandedInMemory)
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}
	if s.Size > maxExpandedSection {
		return nil
	}
	size := int64(s.Size)
	release := func(size int64) { expandedBytes.Add(-size) }
	if expandedBytes.Add(size) <= maxExpandedInAll {
		if file, err := expand(f, s); err == nil {
			runtime.AddCleanup(file, release, size)
			return io.NewSectionReader(file, 0, size)
		}
	}
	release(size)
	return nil
}

// expand decompresses a section into a file without a name, which goes when it becomes garbage or xtop ends.
func expand(f *elffile.File, s *elf.Section) (*os.File, error) {
	r, err := f.OpenSection(s)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	file, err := nameless.Create("")
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(file, r, int64(s.Size)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
