//go:build unix

package stacks

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// descriptorLimit leaves most descriptors to the collectors, which may need one for each thread or core.
func descriptorLimit() int {
	const most = 2048
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return most
	}
	return int(max(min(limit.Cur/4, most), 1))
}

// A fileID tells files apart even when one is rewritten in place, or takes the inode of a deleted one.
type fileID struct {
	device, inode  uint64
	size, modified int64
}

func identify(f *os.File) (id fileID, deleted bool) {
	var stat unix.Stat_t
	_ = unix.Fstat(int(f.Fd()), &stat)                                                      // the zero id matches no mapping
	return fileID{uint64(stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano()}, stat.Nlink == 0 //nolint:unconvert // narrower on macOS
}

// An origin is a mapping through which a file can be opened. The process is nil if it ended before it was seen.
type origin struct {
	process *target.Process
	mapping target.Mapping
}

func (o origin) open() (*os.File, fileID, error) {
	if o.process != nil {
		if f, err := o.process.OpenMapped(o.mapping); err == nil {
			// Another file may be mapped at the same addresses by now.
			if id, _ := identify(f); id.inode == o.mapping.Inode || o.stillMapped() {
				return f, id, nil
			}
			f.Close()
		}
	}
	// A process that has gone has no root, but it was most likely ours.
	f, err := target.OpenRegular(o.mapping.Path)
	if err != nil {
		return nil, fileID{}, err
	}
	id, _ := identify(f)
	if id.inode != o.mapping.Inode {
		f.Close()
		return nil, fileID{}, fs.ErrNotExist
	}
	return f, id, nil
}

func (o origin) stillMapped() bool {
	mappings, _ := o.process.Mappings()
	return slices.ContainsFunc(mappings, func(m target.Mapping) bool { return sameCode(m, o.mapping) })
}

// files keeps mapped files open, so that they can be read after they have been deleted or replaced. At its limit it
// closes those that were read longest ago, which are opened again on demand.
type files struct {
	limit int
	clock atomic.Int64

	mu   sync.Mutex
	open map[*file]*os.File
}

type file struct {
	files  *files
	id     fileID
	origin atomic.Pointer[origin]
	used   atomic.Int64
}

func (s *files) add(opened *os.File, id fileID, from origin) *file {
	f := &file{files: s, id: id}
	f.reopened(opened, from)
	return f
}

// reopened takes a new descriptor of the file, and returns the one to read from.
func (f *file) reopened(opened *os.File, from origin) *os.File {
	f.origin.Store(&from)
	s := f.files
	f.used.Store(s.clock.Add(1))
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.open[f]; held != nil {
		opened.Close()
		return held
	}
	if len(s.open) >= s.limit {
		s.evict()
	}
	s.open[f] = opened
	return opened
}

// evict closes one file. Deleted ones go last, since they may be impossible to open again.
func (s *files) evict() {
	byAge := slices.SortedFunc(maps.Keys(s.open), func(a, b *file) int { return cmp.Compare(a.used.Load(), b.used.Load()) })
	victim := byAge[max(0, slices.IndexFunc(byAge, func(f *file) bool {
		_, deleted := identify(s.open[f])
		return !deleted
	}))]
	s.open[victim].Close()
	delete(s.open, victim)
}

func (s *files) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, opened := range s.open {
		opened.Close()
	}
	clear(s.open)
}

func (f *file) close() {
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	if opened := f.files.open[f]; opened != nil {
		opened.Close()
		delete(f.files.open, f)
	}
}

func (f *file) descriptor() (*os.File, error) {
	f.used.Store(f.files.clock.Add(1))
	f.files.mu.Lock()
	opened := f.files.open[f]
	f.files.mu.Unlock()
	if opened != nil {
		return opened, nil
	}
	from := *f.origin.Load()
	opened, id, err := from.open()
	if err != nil {
		return nil, err
	}
	if id != f.id {
		opened.Close()
		return nil, fs.ErrNotExist
	}
	return f.reopened(opened, from), nil
}

// ReadAt reads the file, whether or not it is open.
func (f *file) ReadAt(b []byte, offset int64) (int, error) {
	for {
		opened, err := f.descriptor()
		if err != nil {
			return 0, err
		}
		if n, err := opened.ReadAt(b, offset); !errors.Is(err, os.ErrClosed) {
			return n, err
		}
	}
}
