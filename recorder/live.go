package recorder

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"xtop/internal/fault"
)

// SaveAs copies the session so far to a new file. After Close it works as long as a Tail is open.
func (w *Writer) SaveAs(path string) error {
	return w.store.saveAs(path, func() []byte {
		at := w.options.Clock()
		w.askForNames(nil)
		w.names.wait(flushNameWait)
		if w.do(w.flush) && w.Err() == nil {
			return w.endChunk(at)
		}
		return nil
	})
}

// saveAs copies the file to a new one. prepare is called first, and returns the bytes to end it with.
func (s *store) saveAs(path string, prepare func() []byte) error {
	if !s.hold() {
		return ErrClosed
	}
	defer func() { _ = s.release() }() // the file was only read
	f, err := createPrivate(path, os.O_EXCL)
	if err != nil {
		return err
	}
	end := prepare()

	s.mu.RLock()
	first, size := s.extent()
	err = s.copyTo(f, first, size)
	s.mu.RUnlock()
	if err == nil {
		_, err = f.Write(end)
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		_ = os.Remove(path) // the session still has it all, and the disk may be full
		return writeFault(path, err)
	}
	return nil
}

// BeginSegment starts a new segment now, from which on the bytes are a recording by themselves.
func (w *Writer) BeginSegment() error {
	w.askForNames(nil)
	w.names.wait(flushNameWait)
	if !w.do(func() { w.cut(nil) }) {
		return ErrClosed
	}
	return w.Err()
}

// cut ends the segment now. The next also goes to mirror, unless that is nil.
func (w *Writer) cut(mirror *os.File) {
	w.mu.Lock()
	w.segment.times.Add(int64(w.options.Clock() - w.options.Start))
	w.mu.Unlock()
	w.endSegment()
	if mirror != nil {
		w.setMirror(mirror)
	}
	w.begin(w.segment)
	w.write()
}

// copyChunks writes to Options.Copy, which may be nil.
func copyChunks(to io.Writer, chunks []byte) error {
	if to == nil {
		return nil
	}
	_, err := to.Write(chunks)
	return copyFault(err)
}

func closeCopy(c io.Closer) error {
	if c == nil {
		return nil
	}
	return copyFault(c.Close())
}

func copyFault(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return writeFault(failed.Path, err)
	}
	return err
}

// Mirror also writes what follows to a new file, until StopMirror or Close. If that file fails, a Notice says so.
func (w *Writer) Mirror(path string) error {
	w.askForNames(nil)
	w.names.wait(flushNameWait)
	err := ErrClosed
	w.do(func() { err = w.startMirror(path) })
	return err
}

func (w *Writer) startMirror(path string) error {
	if err := w.Err(); err != nil {
		return err
	}
	if w.out.mirror != nil {
		return fault.New("Stop that recording first.", "already recording to %s", w.out.mirror.Name())
	}
	f, err := createPrivate(path, os.O_EXCL)
	if err != nil {
		return err
	}
	w.cut(f)
	return w.Err()
}

// StopMirror finishes the file of Mirror, if there is one.
func (w *Writer) StopMirror() error {
	at := w.options.Clock()
	w.askForNames(nil)
	w.names.wait(flushNameWait)
	var err error
	w.do(func() {
		w.flush()
		err = w.closeMirror(at)
	})
	return err
}

func (w *Writer) setMirror(f *os.File) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.out.mirror, w.mirrorPath, w.mirrorSize = f, "", 0
	if f != nil {
		w.mirrorPath = f.Name()
	}
}

func (w *Writer) writeMirror(chunks []byte) {
	f := w.out.mirror
	if f == nil {
		return
	}
	if _, err := f.Write(chunks); err != nil {
		f.Close()
		w.setMirror(nil)
		w.notice(writeFault(f.Name(), err).Error())
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mirrorSize += int64(len(chunks))
}

func (w *Writer) closeMirror(at Time) error {
	f := w.out.mirror
	if f == nil {
		return nil
	}
	w.setMirror(nil)
	var err error
	if w.Err() == nil {
		_, err = f.Write(w.endChunk(at))
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return writeFault(f.Name(), err)
	}
	return nil
}

// A Tail reads the bytes of a recording while it is written, and keeps them readable after the Writer has closed.
type Tail struct {
	store *store
	sync  func() Progress
	close func() error
}

// Progress is how far a Writer has come.
type Progress struct {
	Path       string
	First, End int64 // the offsets between which whole segments and chunks can be read
	Now        Time
	Closed     bool
	Err        error
	Mirror     string
	MirrorSize int64
}

// Tail returns a Tail, which the caller must close.
func (w *Writer) Tail() (*Tail, error) { return newTail(w.store, w.sync) }

func newTail(s *store, progress func() Progress) (*Tail, error) {
	if !s.hold() {
		return nil, ErrClosed
	}
	return &Tail{store: s, sync: progress, close: sync.OnceValue(s.release)}, nil
}

// Sync has the Writer write what has been emitted, but waits only briefly for names or a slow disk.
func (t *Tail) Sync() Progress { return t.sync() }

func (w *Writer) sync() Progress {
	w.askForNames(nil)
	w.names.waitForFunctions(refreshNameWait)
	p := Progress{Path: w.store.name, Now: w.options.Clock()}
	done, tooSlow := make(chan struct{}), time.After(time.Second)
	select {
	case w.requests <- func() { defer close(done); w.flush() }:
		select {
		case <-done:
		case <-tooSlow:
		}
	case <-tooSlow:
	case <-w.stopped:
		p.Closed = true
	}
	p.First, p.End = w.store.extent()
	w.mu.Lock()
	defer w.mu.Unlock()
	p.Err, p.Mirror, p.MirrorSize = w.err, w.mirrorPath, w.mirrorSize
	return p
}

// ReadAt implements io.ReaderAt, with the offsets of Progress. It returns ErrTrimmed for bytes that are gone.
func (t *Tail) ReadAt(b []byte, offset int64) (int, error) { return t.store.readAt(b, offset) }

// Close lets go of the file.
func (t *Tail) Close() error { return t.close() }
