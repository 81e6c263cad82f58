package query

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/internal/tally"
	"xtop/recorder/internal/wire"
)

// A file is one recording: where its segments are, and the state that they add up to.
type file struct {
	reader
	path     string
	first    int64      // the offset of its first byte, which is not 0 in a trimmed live session
	begin    wire.Begin // of the first segment seen
	host     string
	origin   recorder.Time // of its times, on the session's clock
	segments []*segment
	state    state
	damaged  bool
	life     gpuLife
}

func newFile(path string, source source) *file {
	return &file{path: path, reader: reader{source: source}, state: newState()}
}

// openFile opens path, unless source is given.
func openFile(path string, source *os.File) (*file, error) {
	const remedy = "Give a file written by xtop record, or saved from a live session."
	name := format.Text(path)
	var err error
	if source == nil {
		// Without O_NONBLOCK, opening a pipe would wait for a writer.
		source, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
		return nil, fault.New("A recording is private to the user who made it: open it as that user.", "cannot open %s: %w", name, e.Err)
	} else if ok && errors.Is(err, syscall.EMFILE) {
		return nil, fault.New("Name fewer files, or raise ulimit -n.", "cannot open %s: %w", name, e.Err)
	} else if ok {
		return nil, fault.New(remedy, "cannot open %s: %w", name, e.Err)
	}
	f := newFile(path, source)
	info, err := source.Stat()
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = fault.New(remedy, "%s is not a regular file", name)
	case info.Size() == 0:
		err = fault.New(remedy, "%s is empty", name)
	default:
		f.size = info.Size()
		err = f.checkFormat(name, remedy)
	}
	if err != nil {
		source.Close()
		return nil, err
	}
	f.extend(0, f.size)
	return f, nil
}

func (f *file) checkFormat(name, remedy string) error {
	// A file whose first bytes are damaged is still a recording if a later segment starts within this many bytes.
	const reach = 48 << 20
	version, err := f.versionAt(0)
	switch {
	case version > wire.Version:
		return fault.New("Upgrade xtop to open it.", "%s was written by a newer xtop (format %d; this one reads %d)", name, version, wire.Version)
	case err == nil, errors.Is(err, wire.ErrShort):
		return nil
	case !errors.Is(err, wire.ErrDamaged):
		return fault.New("Check the disk that it is on.", "cannot read %s: %w", name, err)
	}
	if _, _, err := f.beginAt(f.lastMagic(0, min(f.size, reach))); err != nil {
		return fault.New(remedy, "%s is not an xtop recording", name)
	}
	return nil
}

// A sessionID is shared by the files of one session, such as those that rotation makes.
type sessionID struct {
	host         string
	pid          int
	wall, origin int64
}

func (f *file) session() sessionID {
	return sessionID{f.begin.Host, f.begin.PID, f.begin.Wall, f.begin.Origin}
}

// repeats reports whether the two files have a segment in common, as two saves of one live session do.
func (f *file) repeats(other *file) bool {
	if f.begin.Format != "" {
		mine, _ := filepath.Abs(f.path)
		theirs, err := filepath.Abs(other.path)
		return f.path == other.path || err == nil && mine == theirs
	}
	return f.session() == other.session() && slices.ContainsFunc(f.segments, func(mine *segment) bool {
		return slices.ContainsFunc(other.segments, func(theirs *segment) bool { return mine.begin == theirs.begin })
	})
}

// extend takes in the bytes up to size, and forgets the segments before first.
func (f *file) extend(first, size int64) {
	f.first, f.size = first, size
	f.segments = slices.DeleteFunc(f.segments, func(seg *segment) bool { return seg.start < first })
	if n := len(f.segments); n > 0 {
		f.segments[n-1].scan(size)
		first = f.segments[n-1].end
	}
	for _, seg := range f.locate(first) {
		if n := len(f.segments); n > 0 && f.segments[n-1].index != 0 {
			f.segments[n-1].activity, f.segments[n-1].lostSeconds = nil, nil
		}
		f.segments = append(f.segments, seg)
		if !seg.readIndex() {
			limit := seg.end
			seg.end, seg.index = seg.body, 0
			seg.activity, seg.lostSeconds = tally.NewActivity(), map[int64]bool{}
			seg.scan(limit)
		}
	}
}

// locate finds the segments from an offset on. It searches back from the end for the last, and follows the chain from
// there; where that is broken it searches again.
func (f *file) locate(from int64) []*segment {
	var found []*segment
	var next wire.Begin
	end := f.size
	for before := end; before > from; {
		start, index := end-next.PreviousSegment, end-next.PreviousIndex
		if start < from || start >= before {
			start, index = f.lastMagic(from, before), 0
		}
		if start < 0 {
			break
		}
		begin, body, err := f.beginAt(start)
		if next = begin; err != nil {
			if index == 0 {
				before = start
			}
			next = wire.Begin{}
			continue
		}
		found = append(found, &segment{
			file: f, begin: begin.Start, start: start, body: body, end: end, index: index,
			times: wire.Range{From: begin.Start, To: begin.Start},
		})
		f.begin, f.host = begin, format.Text(begin.Host)
		end, before = start, start
	}
	if end > from {
		if _, _, err := f.beginAt(from); len(found) > 0 || !errors.Is(err, wire.ErrShort) {
			f.damaged = f.damaged || !errors.Is(err, recorder.ErrTrimmed)
		}
	}
	slices.Reverse(found)
	return found
}

// secondOf returns the second of the recording in which a stored event falls.
func (f *file) secondOf(t recorder.Time) int64 {
	return wire.FloorDiv(int64(t)-f.begin.Origin, int64(time.Second))
}

// shift moves the time of a stored event to the session's clock.
func (f *file) shift(t recorder.Time) recorder.Time {
	return t - recorder.Time(f.begin.Origin) + f.origin
}

func sortedBy[K comparable, V any](m map[K]V, compare func(a, b V) int) []V {
	values := make([]V, 0, len(m))
	for _, v := range m {
		values = append(values, v)
	}
	slices.SortFunc(values, compare)
	return values
}
