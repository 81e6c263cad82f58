package recorder

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
)

// ErrTrimmed is returned for bytes that have been dropped to keep a recording under its MaxSize.
var ErrTrimmed = errors.New("that part of the recording has been dropped")

// A store is a recording's file. Offsets count from the first byte ever written, so trimming moves none.
type store struct {
	name       string
	maxSize    int64
	first, end atomic.Int64

	// Only the goroutine that writes uses these.
	segments []int64
	trimming chan trimmed

	mu    sync.RWMutex // held to read the file, and locked to replace or close it
	file  *os.File
	users atomic.Int32
}

// trimmed is a copy of the bytes from first to end.
type trimmed struct {
	file       *os.File
	path       string // the name that it is to take; empty for none
	first, end int64
	err        error
}

func newStore(f *os.File, maxSize int64) *store {
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		maxSize = 0 // a pipe or device cannot be trimmed, and must not be replaced
	}
	s := &store{name: f.Name(), maxSize: maxSize, file: f}
	s.users.Store(1)
	return s
}

func (s *store) extent() (first, end int64) { return s.first.Load(), s.end.Load() }

func (s *store) append(chunks []byte) error {
	_, err := s.file.Write(chunks)
	if err == nil {
		s.end.Add(int64(len(chunks)))
	}
	return err
}

func (s *store) markSegment(offset int64) {
	if s.maxSize > 0 {
		s.segments = append(s.segments, offset)
	}
}

func (s *store) readAt(b []byte, offset int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if offset < s.first.Load() {
		return 0, ErrTrimmed
	}
	return s.file.ReadAt(b, offset-s.first.Load())
}

// copyTo appends the bytes between two offsets to dst.
func (s *store) copyTo(dst *os.File, from, to int64) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, io.NewSectionReader(s.file, from-s.first.Load(), to-from), make([]byte, 256<<10))
	return err
}

// trim keeps the file under maxSize: when it gets near, the newer half is copied in the background and then takes its
// place. Unlike punching holes, that works on every file system and leaves an ordinary recording.
func (s *store) trim() error {
	first, end := s.extent()
	if s.trimming != nil {
		if len(s.trimming) == 0 && end-first < s.maxSize || !s.mu.TryLock() {
			return nil
		}
		defer s.mu.Unlock()
		return s.replace()
	}
	if s.maxSize <= 0 || end-first < s.maxSize-s.maxSize/4 {
		return nil
	}
	keep, _ := slices.BinarySearch(s.segments, end-s.maxSize/2)
	// The newest segment may be all but empty, so the one before it always stays.
	if keep = min(keep, len(s.segments)-2); keep <= 0 {
		return nil
	}
	s.segments = s.segments[keep:]
	done, from := make(chan trimmed, 1), s.segments[0]
	s.trimming = done
	go func() { done <- s.copyAside(from, end) }()
	return nil
}

func (s *store) copyAside(first, end int64) trimmed {
	t, dir := trimmed{first: first, end: end}, filepath.Dir(s.name)
	if info, err := os.Stat(s.name); err == nil && info.IsDir() {
		dir = s.name
	} else if path, err := filepath.EvalSymlinks(s.name); err == nil && s.isAt(path) {
		t.path, dir = path, filepath.Dir(path)
	}
	if t.file, t.err = os.CreateTemp(dir, ".xtop-trim-*"); t.err != nil {
		return t
	}
	if t.path == "" {
		t.err = os.Remove(t.file.Name())
	}
	if t.err == nil {
		t.err = s.copyTo(t.file, first, end)
	}
	return t
}

func (s *store) isAt(path string) bool {
	named, err := os.Stat(path)
	own, ownErr := s.file.Stat()
	return err == nil && ownErr == nil && os.SameFile(named, own)
}

// replace waits for the copy, and switches to it. The caller has locked mu.
func (s *store) replace() error {
	t := <-s.trimming
	s.trimming = nil
	if t.err == nil {
		t.err = s.copyTo(t.file, t.end, s.end.Load())
	}
	if t.err == nil && t.path != "" {
		t.err = os.Rename(t.file.Name(), t.path)
	}
	if t.err != nil {
		if t.file != nil {
			t.file.Close()
			_ = os.Remove(t.file.Name())
		}
		return t.err
	}
	s.file.Close()
	s.file = t.file
	s.first.Store(t.first)
	return nil
}

// finish is the writer's last call.
func (s *store) finish() error {
	var err error
	if s.trimming != nil {
		s.mu.Lock()
		err = s.replace()
		s.mu.Unlock()
	}
	if closeErr := s.release(); err == nil {
		err = closeErr
	}
	return err
}

// hold keeps the file open until release. It fails once the file is closed.
func (s *store) hold() bool {
	for n := s.users.Load(); n > 0; n = s.users.Load() {
		if s.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (s *store) release() error {
	if s.users.Add(-1) > 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.file.Close()
}
