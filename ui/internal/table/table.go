// Package table draws rows with a cursor, and pages of text that scroll.
package table

import (
	"slices"

	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
)

// A Column describes one field of rows of type R.
type Column[R any] struct {
	Title string
	Width int
	Grow  bool // takes the cells that are left, beyond Width
	Left  bool
	// Drop orders the columns that go when the screen is narrow, highest first. 0 always stays.
	Drop int
	// Arrow is drawn after the title of the column by which the rows are sorted.
	Arrow string
	Cell  func(row R, width int) canvas.Line
}

const (
	gap    = 2
	margin = 2 // holds the cursor's mark
)

// A Table is the cursor and scroll position of a list of rows.
type Table struct {
	Cursor int
	// Idle hides the cursor.
	Idle bool

	top, rows int
	body      canvas.Canvas
	titles    []title
}

type title struct {
	text     string
	from, to int
}

// fit drops columns until the rest fit, and gives the spare cells to the one that grows.
func fit[R any](columns []Column[R], width int) []Column[R] {
	columns = slices.Clone(columns)
	for {
		spare, worst := width-margin+gap, 0
		for i, column := range columns {
			spare -= column.Width + gap
			if column.Drop > columns[worst].Drop {
				worst = i
			}
		}
		if spare < 0 && columns[worst].Drop > 0 {
			columns = slices.Delete(columns, worst, worst+1)
			continue
		}
		if i := slices.IndexFunc(columns, func(c Column[R]) bool { return c.Grow }); i >= 0 {
			columns[i].Width = max(columns[i].Width+spare, min(columns[i].Width, 10))
		}
		return columns
	}
}

// Draw draws the titles, if there is room, and the rows around the cursor.
func Draw[R any](t *Table, c canvas.Canvas, columns []Column[R], rows []R) {
	columns = fit(columns, c.W)
	t.body, t.rows, t.titles = c, len(rows), nil
	if c.H > 2 {
		t.body = c.Rows(1, c.H)
	}
	t.Cursor = max(min(t.Cursor, len(rows)-1), 0)
	t.top = max(min(t.top, t.Cursor, len(rows)-t.body.H), t.Cursor-t.body.H+1, 0)
	x := margin
	for _, column := range columns {
		if c.H > 2 {
			role := themes.Dim
			if column.Arrow != "" {
				role = themes.Accent
			}
			place(c.Sub(x, 0, column.Width, 1), column, canvas.Line{}.Strong(role, column.Title+column.Arrow), false)
			t.titles = append(t.titles, title{column.Title, x, x + column.Width})
		}
		x += column.Width + gap
	}
	for y := range min(t.body.H, len(rows)-t.top) {
		selected := t.top+y == t.Cursor && !t.Idle
		if selected {
			t.body.Fill(0, y, c.W, " ", c.Style(themes.Selected))
			t.body.Text(0, y, ">", c.Style(themes.Selected))
		}
		x := margin
		for _, column := range columns {
			place(t.body.Sub(x, y, column.Width, 1), column, column.Cell(rows[t.top+y], column.Width), selected)
			x += column.Width + gap
		}
	}
}

func place[R any](c canvas.Canvas, column Column[R], line canvas.Line, selected bool) {
	x := 0
	if !column.Left {
		x = max(column.Width-line.Width(), 0)
	}
	if selected {
		c.Text(x, 0, canvas.Cut(line.String(), c.W-x), c.Style(themes.Selected))
	} else {
		c.Line(x, 0, line)
	}
}

// distance returns how many rows an action moves in a list of the given length and page.
func distance(action keys.Action, length, page int) (int, bool) {
	page = max(page-1, 1)
	rows, ok := map[keys.Action]int{
		keys.Up: -1, keys.Down: 1, keys.PageUp: -page, keys.PageDown: page, keys.First: -length, keys.Last: length,
	}[action]
	return rows, ok
}

// Do moves the cursor, and reports whether the action is a move.
func (t *Table) Do(action keys.Action) bool {
	if t.rows > 0 && (action == keys.NextMatch || action == keys.PrevMatch) {
		if action == keys.PrevMatch {
			t.Cursor += t.rows - 2
		}
		t.Cursor = (t.Cursor + 1) % t.rows
		return true
	}
	rows, ok := distance(action, t.rows, t.body.H)
	t.Move(rows)
	return ok
}

// Move moves the cursor down by some rows.
func (t *Table) Move(rows int) { t.Cursor = max(min(t.Cursor+rows, t.rows-1), 0) }

// Centre scrolls the cursor to the middle of that many rows.
func (t *Table) Centre(height int) { t.top = max(t.Cursor-height/2, 0) }

// Click moves the cursor to the row at a position on the screen, and reports whether there is one.
func (t *Table) Click(x, y int) bool {
	_, y, inside := t.body.Local(x, y)
	if !inside || t.top+y >= t.rows {
		return false
	}
	t.Cursor = t.top + y
	return true
}

// TitleAt returns the title of the column at a position on the screen, or "".
func (t *Table) TitleAt(x, y int) string {
	x, y, _ = t.body.Local(x, y)
	for _, title := range t.titles {
		if y == -1 && x >= title.from && x < title.to {
			return title.text
		}
	}
	return ""
}
