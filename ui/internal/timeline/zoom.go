package timeline

import (
	"time"

	"xtop/recorder"
)

// shortestWindow gives a cell some nanoseconds on the widest screens.
const shortestWindow = 2 * time.Microsecond

// Show pauses on a range, moved and cut to lie within the session.
func (t *Timeline) Show(r Range) {
	length := min(max(r.Duration(), shortestWindow), t.Session.Duration())
	t.now, t.Playing = min(max(r.From, t.Session.From).Add(length), t.Session.To), false
	t.SetSpan(length)
}

// Zoom multiplies the window's length, and keeps the instant at a share of its width in place. A live view goes on
// following as long as it stays wide enough for new events to be seen.
func (t *Timeline) Zoom(factor, about float64) {
	window := t.Window()
	length := max(time.Duration(float64(window.Duration())*factor), shortestWindow)
	if t.Following() && length >= 4*time.Second {
		t.SetSpan(length)
		return
	}
	from := window.From + recorder.Time(about*float64(window.Duration()-length))
	t.Show(Range{from, from.Add(length)})
}

// Pan moves the window by a share of its length.
func (t *Timeline) Pan(share float64) {
	window := t.Window()
	by := time.Duration(share * float64(window.Duration()))
	t.Show(Range{window.From.Add(by), window.To.Add(by)})
}

// Reset shows all of a recording, or follows a live session again.
func (t *Timeline) Reset() {
	mark, baseline, speed := t.Mark, t.Baseline, t.speed
	*t = New(t.Session, t.Live)
	t.Mark, t.Baseline, t.speed = mark, baseline, speed
}
