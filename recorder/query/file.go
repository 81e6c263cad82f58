package query

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder"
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
}

// A segment is what stays in memory of each one. Its contents are read when a query needs them.
type segment struct {
	file      *file
	begin     int64 // its nominal start in time
	start     int64
	body, end int64 // the offsets of its chunks, as far as they have been seen
	index     int64 // the offset of its index, or 0

	times             wire.Range
	samples, launches int64
	activity          map[int64]wire.Activity // by second; only without an index
	lostSeconds       map[int64]bool          // likewise
	lost              bool
	finished, damaged bool

	contents *contents
}

func newFile(path string, source interface {
	io.ReaderAt
	io.Closer
}) *file {
	return &file{path: path, reader: reader{source: source}, state: newState()}
}

func openFile(path string) (*file, error) {
	const remedy = "Give a file written by xtop record, or saved from a live session."
	name := format.Text(path)
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	source, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if e, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrPermission) {
		return nil, fault.New("A recording is private to the user who made it: open it as that user.", "cannot open %s: %w", name, e.Err)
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
			seg.activity, seg.lostSeconds = map[int64]wire.Activity{}, map[int64]bool{}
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

// An index is what opening needs of a whole segment.
type index struct {
	times    []wire.Range
	activity []wire.Activity
	state    stateEvents
}

func (seg *segment) loadIndex() (idx index, ok bool) {
	c, err := seg.file.chunkAt(seg.index)
	if seg.index < seg.body || err != nil || c.Kind != wire.KindIndex || c.end() > seg.end {
		return idx, false
	}
	err = seg.file.decode(c, func(d *wire.Decoder) {
		idx = index{wire.Get[wire.Range](d, wire.TableRange), wire.Get[wire.Activity](d, wire.TableActivity), getState(d)}
	})
	return idx, err == nil && len(idx.times) > 0
}

func (seg *segment) readIndex() bool {
	idx, ok := seg.loadIndex()
	if !ok {
		return false
	}
	seg.times.Join(idx.times[0])
	for _, a := range idx.activity {
		seg.samples += int64(a.Samples)
		seg.launches += int64(a.Launches)
	}
	seg.lost = len(idx.state.losses) > 0
	seg.file.state.apply(idx.state)
	return true
}

// scan reads on through a segment that has no index, up to limit or the start of the next one.
func (seg *segment) scan(limit int64) {
	f := seg.file
	for seg.end < limit {
		c, err := f.chunkAt(seg.end)
		if errors.Is(err, errPreamble) {
			if _, _, err = f.beginAt(seg.end); err == nil {
				return
			}
		}
		if errors.Is(err, wire.ErrShort) && limit == f.size {
			return
		}
		if err == nil && c.end() > limit {
			err = wire.ErrDamaged
		}
		if !seg.check(err) {
			return
		}
		seg.check(seg.scanChunk(c))
		seg.end = c.end()
	}
}

// check reports whether err is nil, and notes damage.
func (seg *segment) check(err error) bool {
	if err != nil && !errors.Is(err, recorder.ErrTrimmed) {
		seg.damaged, seg.file.damaged = true, true
	}
	return err == nil
}

func (seg *segment) scanChunk(c chunk) error {
	f := seg.file
	switch c.Kind {
	case wire.KindContext:
		return f.decode(c, seg.scanContext)
	case wire.KindSamples:
		samples, err := f.readSamples(c)
		seg.samples += int64(len(samples))
		seg.count(len(samples), wire.Activity{Samples: 1}, func(i int) int64 { return samples[i].Time * int64(time.Microsecond) })
		return err
	case wire.KindLaunches:
		launches, err := f.readLaunches(c)
		seg.launches += int64(len(launches))
		seg.count(len(launches), wire.Activity{Launches: 1}, func(i int) int64 { return launches[i].At })
		return err
	case wire.KindIndex:
		seg.index = c.at
	case wire.KindEnd:
		return f.decode(c, func(d *wire.Decoder) {
			for _, end := range wire.Get[wire.Range](d, wire.TableRange) {
				seg.times.To, seg.finished = max(seg.times.To, end.To-1), true
			}
		})
	}
	return nil
}

func (seg *segment) scanContext(d *wire.Decoder) {
	events, readings := getState(d), wire.Get[wire.Reading](d, wire.TableReadings)
	if d.Failed() {
		return
	}
	for _, r := range readings {
		seg.times.Add(r.Time * int64(time.Microsecond))
	}
	for _, loss := range events.losses {
		seg.lost, seg.lostSeconds[seg.file.secondOf(loss.Time)] = true, true
	}
	seg.file.state.apply(events)
}

// secondOf returns the second of the recording in which a stored event falls.
func (f *file) secondOf(t recorder.Time) int64 {
	return wire.FloorDiv(int64(t)-f.begin.Origin, int64(time.Second))
}

// count adds n events to the segment's activity, each as unit.
func (seg *segment) count(n int, unit wire.Activity, timeOf func(int) int64) {
	for i := 0; i < n; {
		second, run := wire.FloorDiv(timeOf(i), int64(time.Second)), uint64(0)
		for ; i < n && wire.FloorDiv(timeOf(i), int64(time.Second)) == second; i++ {
			seg.times.Add(timeOf(i))
			run++
		}
		a := seg.activity[second]
		seg.activity[second] = wire.Activity{Second: second, Samples: a.Samples + run*unit.Samples, Launches: a.Launches + run*unit.Launches}
	}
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
