// Package link notices when the terminal has fallen behind what is written to it.
//
// A write returns as soon as the pty has the bytes, and ssh buffers megabytes beyond that, so blocked writes come
// far too late. The screen instead asks the terminal where its cursor is with each frame of data. The answer can only
// come once everything before the question has been drawn.
package link

import "time"

const (
	// patience is how long an answer may take before it counts as lost.
	patience = 10 * time.Second
	// late is how long an answer must take for the link to count as slow. A busy machine alone can cost a frame.
	late = time.Second
	// recovery is the number of prompt answers after which a slow link counts as sound again.
	recovery = 3
)

// A Monitor tracks questions and answers. Its zero value has asked nothing.
type Monitor struct {
	asked    time.Time // zero when no answer is awaited
	answers  bool      // the terminal has answered before
	skipped  bool      // a frame was skipped while waiting for this answer
	doubtful int       // prompt answers still needed
}

// Frame reports whether a frame of data should be drawn now, and whether to send the question with it.
// A terminal that never answers is asked once, and gets every frame.
func (m *Monitor) Frame(now time.Time) (draw, ask bool) {
	switch {
	case m.asked.IsZero():
	case !m.answers:
		return true, false
	case now.Sub(m.asked) < patience:
		if m.skipped = true; now.Sub(m.asked) >= late {
			m.doubtful = recovery
		}
		return false, false
	}
	m.asked, m.skipped = now, false
	return true, true
}

// Answered notes the terminal's answer.
func (m *Monitor) Answered() {
	m.asked, m.answers = time.Time{}, true
	if !m.skipped {
		m.doubtful = max(m.doubtful-1, 0)
	}
}

// Slow reports whether frames have been skipped lately.
func (m *Monitor) Slow() bool { return m.doubtful > 0 }
