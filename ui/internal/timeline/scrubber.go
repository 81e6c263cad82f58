package timeline

import (
	"fmt"

	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
)

// An Axis maps the columns of the scrubber to time.
type Axis struct {
	Left, Cells int
	session     Range
}

// Axis returns the axis of a scrubber that is width cells wide.
func (t *Timeline) Axis(width int) Axis {
	margin := len(t.Clock(t.Session.To)) + 1
	if width < 6*margin {
		margin = 0
	}
	return Axis{Left: margin, Cells: max(width-2*margin, 1), session: t.Session}
}

// Time returns the instant at the left edge of column x.
func (a Axis) Time(x int) recorder.Time {
	cell := min(max(x-a.Left, 0), a.Cells)
	return a.session.From + recorder.Time(float64(a.session.Duration())*float64(cell)/float64(a.Cells))
}

func (a Axis) column(at recorder.Time) int {
	share := float64(at-a.session.From) / float64(max(a.session.Duration(), 1))
	return a.Left + min(max(int(share*float64(a.Cells)), 0), a.Cells-1)
}

// Draw draws the scrubber: a title, the activity and the track on three rows, or the track alone on one.
func (t *Timeline) Draw(c canvas.Canvas, title string, activity []query.Bucket) {
	axis, state := t.Axis(c.W), "paused"
	if t.Playing {
		state = "playing"
	}
	if !t.Live {
		state += fmt.Sprintf(", %gx", t.speed)
	}
	if axis.Left > 0 {
		c.Split(c.H/2, canvas.In(themes.Dim, t.Clock(t.Session.From)), canvas.In(themes.Dim, t.Clock(t.Session.To)))
	}
	if c.H < 3 {
		t.drawTrack(c, axis, activity, " "+state)
		return
	}
	c.Rule(0, canvas.Line{}.Strong(themes.Text, title), canvas.In(themes.Dim, state))
	t.drawActivity(c.Rows(1, 1), axis, activity)
	t.drawTrack(c.Rows(2, 1), axis, activity, "")
}

// drawActivity shows the CPU samples, or the launches of a session that has none.
func (t *Timeline) drawActivity(c canvas.Canvas, axis Axis, activity []query.Bucket) {
	values := make([]float64, min(len(activity), axis.Cells))
	for i := range values {
		values[i] = activity[i].Samples
	}
	if canvas.Peak(values, 0) == 0 {
		for i := range values {
			values[i] = activity[i].Launches
		}
	}
	spark, window := canvas.Spark(themes.Rule, values, canvas.Peak(values, 0)), t.Window()
	for x := axis.column(window.From); x <= axis.column(window.To-1) && x-axis.Left < len(spark); x++ {
		spark[x-axis.Left].Role = themes.CPU
	}
	c.Line(axis.Left, 0, spark)
}

func (t *Timeline) drawTrack(c canvas.Canvas, axis Axis, activity []query.Bucket, state string) {
	from, now := axis.column(t.Window().From), axis.column(t.now-1)
	accent := c.Style(themes.Accent)
	c.Fill(axis.Left, 0, axis.Cells, "─", c.Style(themes.Rule))
	c.Fill(from, 0, now-from, "━", accent)
	text := " " + t.Clock(t.now) + state + " "
	// The time goes after the position, or else before the window, or else inside it.
	for _, x := range []int{now + 1, from - len(text), now - len(text) - 1} {
		if x > axis.Left && x+len(text) <= axis.Left+axis.Cells {
			c.Text(x, 0, text, c.Style(themes.Text))
			break
		}
	}
	for i, bucket := range activity {
		if bucket.Lost && i < axis.Cells {
			c.Text(axis.Left+i, 0, "!", c.Style(themes.Error).Strong())
		}
	}
	c.Text(now, 0, "●", accent.Strong())
	mark, warn := t.Mark, c.Style(themes.Warn).Strong()
	if !t.Baseline.IsZero() {
		mark = t.Baseline
	}
	if mark.To != 0 {
		c.Text(axis.column(mark.To-1), 0, "]", warn)
	}
	if mark.From != 0 {
		c.Text(axis.column(mark.From), 0, "[", warn)
	}
}
