package recorder

// An Import describes a recording that was made from another tool's file. Its zero value is xtop's own recording.
type Import struct {
	Format string // "pprof", "perf script"
	Measure
	// Untimed says that the file does not tell when its samples were taken. They all lie at the start.
	Untimed bool
	// Tiled says that the file is a trace: each sample is a stretch of its thread's time, of the length of its Period.
	Tiled bool
	// Undated says that it does not tell the time of day.
	Undated bool
}

// A Measure is what an imported profile weighs in the place of CPU samples. Each Sample's Period is then an amount of
// it. The zero value counts samples.
type Measure struct {
	Name string // "cycles", "inuse_space"
	Unit string // Nanoseconds, Bytes, or another as the file spells it
}

// The units that views know.
const (
	Nanoseconds = "nanoseconds"
	Bytes       = "bytes"
	Count       = "count"
)

// Append is Emit for events that come from a file: rather than drop any, it waits for the disk.
func (w *Writer) Append(e Event) {
	w.Emit(e)
	w.mu.Lock()
	behind := w.segment.pending() >= maxPending/4
	w.mu.Unlock()
	if behind {
		w.do(w.flush)
	}
}
