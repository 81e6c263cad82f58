package canvas

import (
	"math"
	"strings"

	"charm.land/lipgloss/v2"

	"xtop/themes"
)

// A Span is text in one role.
type Span struct {
	Text string
	Role themes.Role
	Bold bool
}

// A Line is a row of spans.
type Line []Span

// Plain returns a line in the terminal's own colour.
func Plain(text string) Line { return Line{{Text: text}} }

// In returns a line in one role.
func In(role themes.Role, text string) Line { return Line{{Text: text, Role: role}} }

// Add returns l with more text.
func (l Line) Add(role themes.Role, text string) Line { return append(l, Span{Text: text, Role: role}) }

// Strong returns l with more text in bold.
func (l Line) Strong(role themes.Role, text string) Line {
	return append(l, Span{Text: text, Role: role, Bold: true})
}

// Join returns the lines that are not empty, with gap between them.
func Join(gap string, lines ...Line) Line {
	var joined Line
	for _, line := range lines {
		if len(line) > 0 && len(joined) > 0 {
			joined = joined.Add(themes.Dim, gap)
		}
		joined = append(joined, line...)
	}
	return joined
}

// Width returns the cells that l takes.
func (l Line) Width() (cells int) {
	for _, span := range l {
		cells += Width(span.Text)
	}
	return cells
}

func (l Line) String() string {
	var text strings.Builder
	for _, span := range l {
		text.WriteString(span.Text)
	}
	return text.String()
}

// Fitting returns the first line that takes at most width cells, or else the last.
func Fitting(width int, lines ...Line) Line {
	for _, line := range lines {
		if line.Width() <= width {
			return line
		}
	}
	return lines[len(lines)-1]
}

// Line draws l, ending it with an ellipsis at the right edge, and returns the column after it. A role that fills
// cells lends its colour to the text.
func (c Canvas) Line(x, y int, l Line) int {
	for _, span := range l {
		style := c.Palette.Swatch(span.Role)
		style.Bold = span.Bold || c.Style(span.Role).Bold
		x = c.Text(x, y, Cut(span.Text, c.W-x), style)
	}
	return x
}

// Split draws left and right at the two ends of a row. Where they meet, left is cut.
func (c Canvas) Split(y int, left, right Line) {
	x := max(c.W-right.Width(), 0)
	c.Line(x, y, right)
	if x < c.W {
		x -= 2
	}
	c.Sub(0, 0, x, c.H).Line(0, y, left)
}

// Rule draws a horizontal line with a title near each end.
func (c Canvas) Rule(y int, left, right Line) {
	c.Fill(0, y, c.W, "─", c.Style(themes.Rule))
	x := 2
	if len(left) > 0 {
		x = c.Line(x, y, padded(left))
	}
	if room := c.W - x - 3; len(right) > 0 && room > 8 {
		right = padded(right)
		w := min(right.Width(), room)
		c.Sub(c.W-2-w, y, w, 1).Line(0, 0, right)
	}
}

func padded(l Line) Line { return append(Plain(" "), l...).Add(themes.Text, " ") }

// Dialog clears a titled box in the middle of c and returns its inside, which is at most w by h cells.
func (c Canvas) Dialog(title string, w, h int) Canvas {
	w, h = min(w+4, c.W), min(h+2, c.H)
	box := c.Sub((c.W-w)/2, (c.H-h)/2, w, h)
	box.Clear()
	if w < 8 || h < 3 {
		return box
	}
	border, style := lipgloss.RoundedBorder(), c.Style(themes.Accent)
	for y := range h {
		left, middle, right := border.Left, " ", border.Right
		switch y {
		case 0:
			left, middle, right = border.TopLeft, border.Top, border.TopRight
		case h - 1:
			left, middle, right = border.BottomLeft, border.Bottom, border.BottomRight
		}
		box.Text(0, y, left+strings.Repeat(middle, w-2)+right, style)
	}
	box.Sub(2, 0, w-4, 1).Line(0, 0, Line{}.Strong(themes.Text, " "+title+" "))
	return box.Sub(2, 1, w-4, h-2)
}

var bars = strings.Split("▁▂▃▄▅▆▇█", "")

// Spark returns a bar for each value, full at top. An unknown value (NaN) is a dot.
func Spark(role themes.Role, values []float64, top float64) Line {
	line := make(Line, len(values))
	for i, v := range values {
		switch {
		case math.IsNaN(v):
			line[i] = Span{Text: "·", Role: themes.Rule}
		case v > 0 && top > 0:
			line[i] = Span{Text: bars[int(math.Round(min(v/top, 1)*float64(len(bars)-1)))], Role: role}
		default:
			line[i] = Span{Text: bars[0], Role: role}
		}
	}
	return line
}

// Headroom scales the top of a sparkline so that it does not touch the one above it.
const Headroom = 7.0 / 6

// Histogram is like Spark, but leaves empty bins blank so that the smallest count still shows.
func Histogram(role themes.Role, bins []float64) Line {
	line := Spark(role, bins, Headroom*Peak(bins, 0))
	for i, v := range bins {
		if v == 0 {
			line[i].Text = " "
		}
	}
	return line
}

// Peak returns the largest known value, or floor if that is larger.
func Peak(values []float64, floor float64) float64 {
	for _, v := range values {
		if v > floor {
			floor = v
		}
	}
	return floor
}

// Bar returns a horizontal bar that fills a fraction of width cells.
func Bar(role themes.Role, fraction float64, width int) Line {
	n := 0
	if fraction > 0 {
		n = int(math.Round(min(fraction, 1) * float64(width)))
	}
	return In(role, strings.Repeat("■", n))
}

// Pad returns l with spaces after it, up to width cells.
func (l Line) Pad(width int) Line {
	return l.Add(themes.Text, strings.Repeat(" ", max(width-l.Width(), 0)))
}

// PadLeft returns l with spaces before it, up to width cells.
func (l Line) PadLeft(width int) Line { return append(Line{}.Pad(width-l.Width()), l...) }
