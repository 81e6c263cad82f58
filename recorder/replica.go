package recorder

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"xtop/internal/fault"
	"xtop/recorder/internal/wire"
)

// Limits on what the other side of a Replica may claim.
const (
	// maxReplicaSegment is far above what a Writer makes. Only whole segments can be trimmed.
	maxReplicaSegment = 8 * segmentBytes
	maxReplicaLead    = time.Hour // of its clock over its last chunk
)

// A Replica is a copy of a recording that a Writer is making somewhere else. It takes the bytes in pieces of any size,
// trusts none, and stores whole chunks. It can be followed, saved and mirrored as a Writer can, and its methods are safe
// for concurrent use.
type Replica struct {
	store *store
	copy  io.WriteCloser // may be nil

	mu         sync.Mutex
	partial    []byte
	segment    int64 // the bytes of the current one; 0 while the start of one is awaited
	origin     Time
	until      int64 // the end of the last event, since origin
	now        Time
	finished   bool // the other side's end mark has come
	closed     bool
	err, stall error
	mirror     *os.File
	mirrorSize int64 // 0 until a segment has begun
	mirrorErr  error
}

// NewReplica starts a replica in f, which is as for NewWriter. Of the options it uses MaxSize and Copy.
func NewReplica(f *os.File, o Options) *Replica {
	return &Replica{store: newStore(f, o.MaxSize), copy: o.Copy}
}

// Write takes the next bytes. Its first error ends the replica.
func (r *Replica) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return 0, ErrClosed
	}
	if r.err != nil {
		return 0, r.err
	}
	r.partial = append(r.partial, b...)
	rest, err := eachPiece(r.partial, r.add)
	if len(rest) < len(r.partial) {
		r.partial = append(r.partial[:0], rest...)
	}
	if r.err = cmp.Or(err, r.storeFault(r.store.trim())); r.err != nil {
		return 0, r.err
	}
	return len(b), nil
}

func (r *Replica) add(p piece) error {
	switch {
	case r.finished:
		return errors.New("the recording goes on after its end")
	case p.kind == wire.KindBegin:
		_, end := r.store.extent()
		r.store.markSegment(end)
		r.segment, r.origin = 0, Time(p.begin.Origin)
	case r.segment == 0:
		return errors.New("the recording does not start with a header")
	case r.segment > maxReplicaSegment:
		return errors.New("a segment of the recording is larger than xtop makes them")
	}
	r.segment += int64(len(p.bytes))
	r.until, r.finished = max(r.until, p.until), p.kind == wire.KindEnd
	if r.mirror != nil && r.mirrorErr == nil && (r.mirrorSize > 0 || p.kind == wire.KindBegin) {
		r.mirrorErr = copyChunks(r.mirror, p.bytes)
		r.mirrorSize += int64(len(p.bytes))
	}
	return cmp.Or(r.storeFault(r.store.append(p.bytes)), copyChunks(r.copy, p.bytes))
}

func (r *Replica) storeFault(err error) error {
	if err == nil {
		return nil
	}
	return writeFault(r.store.name, err)
}

// Skip says that bytes are missing, and that the next ones start a segment.
func (r *Replica) Skip() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.partial, r.segment = nil, 0
}

// Advance says what the other side's clock read when it had written no more than has come.
func (r *Replica) Advance(now Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.now = min(now, r.origin.Add(time.Duration(r.until)+maxReplicaLead))
}

// Stall gives followers a reason why nothing comes, or with nil takes it back.
func (r *Replica) Stall(reason error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stall = reason
}

// Finish marks the recording as complete up to its last chunk, unless the other side has.
func (r *Replica) Finish() error {
	r.mu.Lock()
	mark, needed := endMark(r.until), !r.finished && r.segment > 0
	r.partial = nil
	r.mu.Unlock()
	if !needed {
		return nil
	}
	_, err := r.Write(mark)
	return err
}

// Tail is as a Writer's, but its Sync cannot hurry the other side.
func (r *Replica) Tail() (*Tail, error) {
	return newTail(r.store, func() Progress {
		r.mu.Lock()
		defer r.mu.Unlock()
		p := Progress{Path: r.store.name, Now: r.now, Closed: r.closed, Err: cmp.Or(r.err, r.stall, r.mirrorErr)}
		p.First, p.End = r.store.extent()
		if r.mirror != nil {
			p.Mirror, p.MirrorSize = r.mirror.Name(), r.mirrorSize
		}
		return p
	})
}

// SaveAs copies what has come to a new file.
func (r *Replica) SaveAs(path string) error {
	return r.store.saveAs(path, func() []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.finished {
			return nil
		}
		return endMark(r.until)
	})
}

// Mirror also writes to a new file, from the start of the next segment until StopMirror or Close.
func (r *Replica) Mirror(path string) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mirror != nil {
		return fault.New("Stop that recording first.", "already recording to %s", r.mirror.Name())
	}
	r.mirror, err = createPrivate(path, os.O_EXCL)
	r.mirrorSize = 0
	return err
}

// StopMirror finishes the file of Mirror, if there is one. If nothing has come for it, it is removed.
func (r *Replica) StopMirror() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.mirror
	switch r.mirror = nil; {
	case f == nil:
		return nil
	case r.mirrorErr != nil:
		err, r.mirrorErr = r.mirrorErr, nil
	case r.mirrorSize == 0:
		err = os.Remove(f.Name())
	case !r.finished:
		_, err = f.Write(endMark(r.until))
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return writeFault(f.Name(), err)
	}
	return nil
}

// Size returns the size of the file.
func (r *Replica) Size() int64 {
	first, end := r.store.extent()
	return end - first
}

// Close closes the files, and returns the first error. Without an end mark, the recording reads as truncated.
func (r *Replica) Close() error {
	mirrorErr := r.StopMirror()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.closed = true
		r.err = cmp.Or(r.err, r.storeFault(r.store.finish()), closeCopy(r.copy), mirrorErr)
	}
	return r.err
}
