package recorder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/recorder/internal/wire"
)

// A Series takes a recording as Options.Copy, and keeps it as a run of files, each a whole recording. It removes the
// oldest to stay under a size, counting those that earlier runs left under the same name.
type Series struct {
	stem    string
	every   time.Duration
	maxSize int64

	mu      sync.Mutex
	earlier []seriesFile // oldest first
	file    *os.File
	size    int64 // of file
	began   int64 // file's start, since the session's
	made    int
}

type seriesFile struct {
	path string
	size int64
}

// seriesParts is how many files, at least, share the size limit, so that removing one costs little of the past.
const seriesParts = 8

var seriesSuffix = regexp.MustCompile(`^-\d{8}T\d{6}Z-\d{6,}\.xtop$`)

// NewSeries returns a Series of files named stem-<time in UTC>-<number>.xtop, which begins a new one after every.
// Files end only where segments do, so the recording must keep to SeriesSegments.
func NewSeries(stem string, every time.Duration, maxSize int64) *Series {
	return &Series{stem: stem, every: every, maxSize: maxSize}
}

// SeriesSegments returns the limits that let the files of a Series end on time and in size.
func SeriesSegments(every time.Duration, maxSize int64) Segments {
	parts := 1 + (every-1)/segmentTime
	return Segments{Time: 1 + (every-1)/parts, Bytes: maxSize / (2 * seriesParts)}
}

// Write takes whole chunks.
func (s *Series) Write(chunks []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest, err := eachPiece(chunks, func(p piece) error {
		due := s.file == nil || time.Duration(p.begin.Start-s.began) >= s.every || s.size >= s.maxSize/seriesParts
		if p.kind == wire.KindBegin && due {
			if err := s.turn(p.begin.Start); err != nil {
				return err
			}
		}
		return s.append(p.bytes)
	})
	return len(chunks) - len(rest), err
}

func (s *Series) append(b []byte) error {
	if s.file == nil {
		return ErrClosed
	}
	s.makeRoom(int64(len(b)))
	n, err := s.file.Write(b)
	if s.size += int64(n); err != nil {
		return writeFault(s.file.Name(), err)
	}
	return nil
}

// turn finishes the file, if there is one, and begins the next.
func (s *Series) turn(at int64) (err error) {
	if s.file != nil {
		if err := cmp.Or(s.append(endMark(at)), s.closeFile()); err != nil {
			return err
		}
	}
	if s.earlier, err = s.list(); err != nil {
		return fault.New("Give -o a directory that you can read and write.", "cannot list %s: %w", filepath.Dir(s.stem), withoutPath(err))
	}
	for taken := true; taken; taken = errors.Is(err, fs.ErrExist) { // by another run, within this second
		s.made++
		s.file, err = createPrivate(fmt.Sprintf("%s-%s-%06d.xtop", s.stem, time.Now().UTC().Format("20060102T150405Z"), s.made), os.O_EXCL)
	}
	if err != nil {
		return err
	}
	markInUse(s.file)
	s.size, s.began = 0, at
	return nil
}

func (s *Series) list() (files []seriesFile, err error) {
	dir := filepath.Dir(s.stem)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), filepath.Base(s.stem))
		if !ours || !seriesSuffix.MatchString(rest) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, seriesFile{filepath.Join(dir, entry.Name()), info.Size()})
		}
	}
	return files, err
}

func (s *Series) makeRoom(n int64) {
	for total := s.total(); total+n > s.maxSize && len(s.earlier) > 0; s.earlier = s.earlier[1:] {
		if oldest := s.earlier[0]; expendable(oldest.path) {
			_ = os.Remove(oldest.path) // the user may have moved it away
		}
		total -= s.earlier[0].size
	}
}

// expendable reports whether a file with the series' name is a recording, and no other xtop is writing it.
func expendable(path string) bool {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, len(wire.Magic))
	n, _ := f.Read(head)
	return string(head[:n]) == wire.Magic && !inUse(f)
}

func (s *Series) total() int64 {
	total := s.size
	for _, f := range s.earlier {
		total += f.size
	}
	return total
}

// Size returns the size of the files together.
func (s *Series) Size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total()
}

func (s *Series) closeFile() error {
	f := s.file
	if s.file = nil; f == nil {
		return nil
	}
	if err := f.Close(); err != nil {
		return writeFault(f.Name(), err)
	}
	return nil
}

// Close closes the last file.
func (s *Series) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closeFile()
}
