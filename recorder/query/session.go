// Package query answers the views' questions from recordings, finished or still being written. It reads what a
// question covers and no more, and keeps a bounded cache.
package query

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder"
)

// A Session reads recordings. Its methods are safe for concurrent use, and nothing that they return changes later.
// All text in what they return is safe to print.
type Session struct {
	overview atomic.Pointer[Overview]
	tail     *recorder.Tail // nil in replay

	mu       sync.Mutex
	files    []*file
	progress recorder.Progress
	cache    cache
	shifted  time.Duration // see Overview.ClocksShifted
}

// Open reads the index of finished or cut recordings, and merges them on one time axis.
func Open(paths ...string) (*Session, error) {
	inputs := make([]Input, len(paths))
	for i, path := range paths {
		inputs[i].Path = path
	}
	return OpenInputs(inputs...)
}

func (s *Session) add(in Input) error {
	f, err := openFile(in.Path, in.File)
	if err != nil {
		return err
	}
	twin := slices.IndexFunc(s.files, f.repeats)
	s.files = append(s.files, f)
	if twin >= 0 {
		return fault.New("Give only one of them.", "%s and %s hold the same part of one session, which would count twice",
			format.Text(s.files[twin].path), format.Text(in.Path))
	}
	return f.checkMeasure(s.files[0])
}

// align puts every file on the clock of the one that started first, by the time of day at which each started.
// One that does not tell starts with the first.
func (s *Session) align() {
	started := slices.DeleteFunc(slices.Clone(s.files), func(f *file) bool { return len(f.segments) == 0 })
	if len(started) == 0 {
		return
	}
	first := slices.MinFunc(started, func(a, b *file) int {
		switch {
		case a.placed() == b.placed():
			return cmp.Compare(a.begin.Wall, b.begin.Wall)
		case a.placed():
			return -1
		}
		return 1
	})
	for _, f := range started {
		if f.origin = recorder.Time(first.begin.Origin); f.placed() {
			f.origin += recorder.Time(f.begin.Wall - first.begin.Wall)
		}
	}
}

// A Growing recording is a recorder.Writer or a recorder.Replica.
type Growing interface {
	Tail() (*recorder.Tail, error)
}

// Follow reads the recording that w is writing. The session stays usable after w is closed.
func Follow(w Growing) (*Session, error) {
	tail, err := w.Tail()
	if err != nil {
		return nil, err
	}
	s := &Session{tail: tail, files: []*file{newFile("", tail)}}
	return s, s.Refresh()
}

// Refresh takes in what has been emitted since the last call. It does nothing in replay.
func (s *Session) Refresh() error {
	if s.tail == nil {
		return nil
	}
	progress := s.tail.Sync()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.files) == 0 {
		return recorder.ErrClosed
	}
	if progress.End >= s.progress.End { // else another Refresh has overtaken this one
		s.progress, s.files[0].path = progress, progress.Path
		s.files[0].extend(progress.First, progress.End)
		s.align()
		s.publish()
	}
	return nil
}

// Close releases the files. Later queries find nothing.
func (s *Session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	for _, f := range s.files {
		err = errors.Join(err, f.source.Close())
	}
	s.files, s.cache = nil, cache{}
	return err
}

// visit calls do for each segment that holds some of the filter's range, oldest first in each file.
func (s *Session) visit(filter Filter, do func(*selection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		if !filter.wantsHost(f) {
			continue
		}
		times, wasDamaged := filter.timesIn(f), f.damaged
		for _, seg := range f.segments {
			if times.Overlaps(seg.times) {
				do(&selection{contents: seg.open(), filter: filter, times: times})
				s.cache.keep(seg, len(s.files))
			}
		}
		if f.damaged != wasDamaged {
			s.publish()
		}
	}
}

// visitHosts is visit with the hosts side by side, for work that shares nothing between them. That is done only if the
// cache could hold all that it reads, since nothing can be dropped meanwhile.
func (s *Session) visitHosts(filter Filter, do func(*selection)) {
	const mostAtOnce = 128
	s.mu.Lock()
	byHost, all := map[string][]*segment{}, []*segment(nil)
	for _, f := range s.files {
		for _, seg := range f.segments {
			if filter.wantsHost(f) && filter.timesIn(f).Overlaps(seg.times) {
				byHost[f.host], all = append(byHost[f.host], seg), append(all, seg)
			}
		}
	}
	if len(byHost) < 2 || len(all) > mostAtOnce {
		s.mu.Unlock()
		s.visit(filter, do)
		return
	}
	defer s.mu.Unlock()
	var hosts sync.WaitGroup
	for _, segments := range byHost {
		hosts.Go(func() {
			for _, seg := range segments {
				do(&selection{contents: seg.open(), filter: filter, times: filter.timesIn(seg.file)})
			}
		})
	}
	hosts.Wait()
	for _, seg := range all {
		if seg.contents != nil { // else an earlier one has pushed it out
			s.cache.keep(seg, len(s.files))
		}
	}
	if !s.Overview().Damaged && slices.ContainsFunc(s.files, func(f *file) bool { return f.damaged }) {
		s.publish()
	}
}

// A cache keeps the contents of the segments last used.
type cache struct{ segments []*segment }

// Limits of the cache. Every query of merged ranks reads all of them, so it grows to hold a segment of each.
const (
	cacheBytes, cacheBytesEach, mostCacheBytes = 48 << 20, 6 << 20, 384 << 20
	cacheSegments                              = 256
)

func (c *cache) keep(seg *segment, files int) {
	c.segments = append(slices.DeleteFunc(c.segments, func(other *segment) bool { return other == seg }), seg)
	weight := 0
	for _, kept := range c.segments {
		weight += kept.contents.weight
	}
	for len(c.segments) > 1 && (weight > min(max(cacheBytes, files*cacheBytesEach), mostCacheBytes) || len(c.segments) > cacheSegments+files) {
		weight -= c.segments[0].contents.weight
		c.segments[0].contents = nil
		c.segments = slices.Delete(c.segments, 0, 1)
	}
}
