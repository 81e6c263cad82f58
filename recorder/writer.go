package recorder

import (
	"errors"
	"time"
)

// ErrPending is returned until the file format is in place.
var ErrPending = errors.New("the recording format is not implemented yet")

// Options describe a recording.
type Options struct {
	Host, Target string
	PID          int
	Start        Time      // default: now
	Wall         time.Time // the time of day at Start; default: from the system's clock
	// MaxSize, if not 0, is the size in bytes near which the oldest segments are dropped.
	MaxSize int64
	// Clock tells when the recording ends. The default is Now; set it when events carry times of another clock.
	Clock func() Time
}

// A Writer is a Sink that appends events to a recording.
type Writer struct{}

// Create starts a recording at path, with mode 0600.
func Create(path string, o Options) (*Writer, error) { return nil, ErrPending }

// Emit implements Sink.
func (w *Writer) Emit(Event) {}

// Flush writes what has been emitted.
func (w *Writer) Flush() error { return nil }

// Close finishes the recording.
func (w *Writer) Close() error { return nil }

// Err returns the failure that stopped the recording.
func (w *Writer) Err() error { return nil }

// Size returns the size of the file.
func (w *Writer) Size() int64 { return 0 }

// Counts returns the number of samples and launches taken so far, and of events lost.
func (w *Writer) Counts() (samples, launches, lost int64) { return }

// SaveAs copies the session so far to path.
func (w *Writer) SaveAs(path string) error { return nil }

// Mirror also writes what follows to path.
func (w *Writer) Mirror(path string) error { return nil }

// StopMirror finishes the file of Mirror.
func (w *Writer) StopMirror() error { return nil }
