package python

import (
	"errors"
	"slices"
)

// maxAttempts bounds the walks of one read. They are microseconds apart.
const maxAttempts = 16

var errTorn = errors.New("the Python frames changed each time they were read")

// ReadFrames walks the frames of a thread, which may be running, reusing buf. A thread that runs no Python has none.
func (in *Interpreter) ReadFrames(tid int, buf []RawFrame) ([]RawFrame, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lastAttempt = in.lastAttempt[:0]
	w := &in.walker
	for range maxAttempts {
		t := in.threads.find(tid)
		if t == nil {
			return buf[:0], nil
		}
		w.pages.reset(t.pages)
		buf = w.chain(t.addr, buf[:0])
		t.pages = w.pages.recent(t.pages[:0], t.addr)
		if len(buf) == 0 {
			if t.running {
				continue // it had frames a moment ago
			}
			return buf, nil
		}
		// Tracers and destructors can keep a frame for long in a state that otherwise means that it is stale.
		still := slices.Equal(buf, in.lastAttempt)
		in.lastAttempt = append(in.lastAttempt[:0], buf...)
		if !still && !w.alive(buf) {
			continue
		}
		if buf = w.tag(buf); buf[len(buf)-1].Tag != tagBroken {
			return buf, nil
		}
	}
	return buf[:0], errTorn
}

// alive reports whether the last chain was one that the thread had. A frame that has returned stays readable, and
// by then another function may have taken its caller's place.
func (w *walker) alive(records []RawFrame) bool {
	if w.offsets.frameRunning == 0 {
		return true // a frame loses its code object when it returns
	}
	for i, r := range records {
		// Only the innermost frame of an evaluator runs; the others have saved their state.
		innermost := w.layout.Style == styleFrameObjects || i == 0 || !records[i-1].isCall()
		if r.isCall() && w.running[i] != innermost {
			return false
		}
	}
	return true
}
