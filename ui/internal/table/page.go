package table

import (
	"strconv"

	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
)

// A Page is the scroll position of lines of text.
type Page struct {
	top, lines, height int
}

// Draw draws the lines that are in view, and says how many more follow.
func (p *Page) Draw(c canvas.Canvas, lines []canvas.Line) {
	p.lines, p.height = len(lines), c.H
	p.Move(0)
	for y := range min(c.H, len(lines)-p.top) {
		if more := len(lines) - p.top - c.H; y == c.H-1 && more > 0 && c.H > 2 {
			c.Line(0, y, canvas.In(themes.Dim, "▼ "+strconv.Itoa(more+1)+" more lines"))
		} else {
			c.Line(0, y, lines[p.top+y])
		}
	}
}

// Do scrolls, and reports whether the action is a move.
func (p *Page) Do(action keys.Action) bool {
	rows, ok := distance(action, p.lines, p.height)
	p.Move(rows)
	return ok
}

// Move scrolls down by some rows.
func (p *Page) Move(rows int) { p.top = max(min(p.top+rows, p.lines-p.height), 0) }

// AtEnd reports whether the last line was in view.
func (p *Page) AtEnd() bool { return p.top >= p.lines-p.height }

// ShowEnd scrolls to the end of the next lines to be drawn.
func (p *Page) ShowEnd(lines int) { p.top = lines }
