//go:build unix

package stacks

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"weak"

	"xtop/internal/elffile"
	"xtop/internal/symbols"
	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

const (
	vdsoPath = "[vdso]"
	maxVDSO  = 1 << 20

	// keptModules outlive their processes, so that a stream of short ones shares its libraries.
	keptModules = 64
)

// A module is a file of code. It lasts as long as a process, a frame or the list of recent ones refers to it.
type module struct {
	recorder.Module
	elf   *elffile.File
	table *unwind.Table
	file  *file // nil for an image in memory
	id    fileID
}

// A mappedID is what a mapping says of its file.
type mappedID struct{ device, inode uint64 }

type modules struct {
	files *files

	mu     sync.Mutex
	known  map[mappedID]weak.Pointer[module]
	recent []*module
	vdsos  map[string]*module // by content
}

func newModules(descriptors int) *modules {
	return &modules{
		files: &files{limit: descriptors, open: map[*file]*os.File{}},
		known: map[mappedID]weak.Pointer[module]{},
		vdsos: map[string]*module{},
	}
}

// find returns the module that a mapping is part of, or nil. The other mappings are those of the same process.
func (s *modules) find(from origin, others []target.Mapping) *module {
	if from.mapping.Path == vdsoPath {
		return s.vdso(from)
	}
	if from.mapping.MachO {
		return s.machO(from)
	}
	if from.mapping.Inode == 0 {
		return nil
	}
	opened, id, err := from.open()
	key := mappedID{from.mapping.Device, from.mapping.Inode}

	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.known[key].Value()
	switch {
	case err == nil && m != nil && m.id == id:
		m.file.reopened(opened, from)
	case err == nil:
		f := s.files.add(opened, id, from)
		if m = newModule(f, from); m == nil {
			f.close()
			return nil
		}
		m.file, m.id = f, id
		runtime.AddCleanup(m, (*file).close, f)
		s.register(key, m)
	case m != nil && m.file != nil && m.Path == from.mapping.Path:
		// It was opened before it was deleted, and holding it has kept its inode from being reused.
	default:
		loaded, err := readImage(from, others)
		if err != nil {
			return nil
		}
		// Nothing holds this inode, so only a build id shows that it is still the same file.
		fresh := newModule(loaded, from)
		if fresh == nil {
			return nil
		}
		if m == nil || m.BuildID == "" || m.BuildID != fresh.BuildID || loaded.readsProcess() {
			m = fresh
			s.register(key, m)
		}
	}
	s.keep(m)
	return m
}

// machO shares the module of an image among processes, unless it can be read only from the memory of one.
func (s *modules) machO(from origin) *module {
	key := mappedID{from.mapping.Device, from.mapping.Inode}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.known[key].Value()
	if m == nil {
		f, lasting, err := target.OpenMachO(from.process, from.mapping)
		if err != nil {
			return nil
		}
		if m = moduleOf(f, from); !lasting {
			return m
		}
		s.register(key, m)
	}
	s.keep(m)
	return m
}

func (s *modules) register(key mappedID, m *module) {
	s.known[key] = weak.Make(m)
	runtime.AddCleanup(m, func(key mappedID) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.known[key].Value() == nil {
			delete(s.known, key)
		}
	}, key)
}

func (s *modules) keep(m *module) {
	s.recent = append(slices.DeleteFunc(s.recent, func(other *module) bool { return other == m }), m)
	if len(s.recent) > keptModules {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
}

func (s *modules) vdso(from origin) *module {
	image := readVDSO(from)
	if image == nil {
		// All the 64-bit processes of a kernel have the same one.
		if image = ownVDSO(); uint64(len(image)) != from.mapping.End-from.mapping.Start {
			return nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.vdsos[string(image)]
	if m == nil {
		if len(s.vdsos) == keptModules { // a process can write to its copy
			clear(s.vdsos)
		}
		m = newModule(bytes.NewReader(image), origin{mapping: from.mapping})
		s.vdsos[string(image)] = m
	}
	return m
}

func readVDSO(from origin) []byte {
	if from.process == nil {
		return nil
	}
	image := make([]byte, min(from.mapping.End-from.mapping.Start, maxVDSO))
	if _, err := from.process.ReadMemory(image, from.mapping.Start); err != nil {
		return nil
	}
	return image
}

var ownVDSO = sync.OnceValue(func() []byte {
	self, err := target.Open(os.Getpid())
	if err != nil {
		return nil
	}
	mappings, _ := self.Mappings()
	for _, m := range mappings {
		if m.Path == vdsoPath {
			return readVDSO(origin{self, m})
		}
	}
	return nil
})

func newModule(r io.ReaderAt, from origin) *module {
	f, err := elffile.New(r)
	if err != nil {
		return nil
	}
	return moduleOf(f, from)
}

func moduleOf(f *elffile.File, from origin) *module {
	m := &module{elf: f, table: unwind.NewTable(f)}
	m.Module = recorder.Module{
		Kind:    recorder.FrameNative,
		BuildID: f.BuildID(),
		Path:    from.mapping.Path,
		Symbols: symbols.New(f, symbols.Options{Path: from.mapping.Path, Open: from.openInRoot, FuncStart: m.table.FuncStart}),
	}
	return m
}

// openInRoot opens a debug file. Those are checked against their binary, so ours will do once the process has gone.
func (o origin) openInRoot(path string) (*os.File, error) {
	if o.process != nil {
		if f, err := target.OpenRegular(o.process.RootDirectory() + path); err == nil {
			return f, nil
		}
	}
	return target.OpenRegular(path)
}
