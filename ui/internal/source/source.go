// Package source shows a function's lines with their weights, in the place of the tab from which it was chosen.
package source

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/label"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// scrollStep is how many characters left and right move the text by.
const scrollStep = 16

// A View is the source of one function.
type View struct {
	snap  *data.Snapshot
	rows  []row
	table table.Table
	shift int  // the characters scrolled off the left
	moved bool // until then the cursor keeps to the heaviest line
	jump  bool // the cursor is to be brought to the middle
}

// A row is a line of a file, or else the start of another file or a gap.
type row struct {
	query.ListedLine
	file    *query.ListedFile
	heading string
}

// Load takes a snapshot with the function's listing. The cursor stays on its line.
func (v *View) Load(s *data.Snapshot) {
	old, _ := v.current()
	v.snap, v.rows = s, nil
	for i := range s.Listing.Files {
		file := &s.Listing.Files[i]
		if i > 0 {
			v.rows = append(v.rows, row{file: file, heading: strings.TrimSpace(file.Path + "  " + file.Note)})
		}
		for j, line := range file.Lines {
			if j > 0 && line.HasText && file.Lines[j-1].Number+1 < line.Number {
				v.rows = append(v.rows, row{file: file, heading: "…"})
			}
			v.rows = append(v.rows, row{file: file, ListedLine: line})
		}
	}
	if !v.moved {
		v.toHeaviest()
	} else if i := slices.IndexFunc(v.rows, func(r row) bool {
		return old.Number > 0 && r.Number == old.Number && r.file.Path == old.file.Path
	}); i >= 0 {
		v.table.Cursor = i
	}
}

func (v *View) toHeaviest() {
	heaviest := 0
	for i, r := range v.rows {
		if r.Total > v.rows[heaviest].Total {
			heaviest = i
		}
	}
	v.table.Cursor, v.jump = heaviest, true
}

func (v *View) current() (row, bool) {
	if v.table.Cursor < len(v.rows) {
		return v.rows[v.table.Cursor], true
	}
	return row{}, false
}

// Draw draws the lines, or says why there are none.
func (v *View) Draw(c canvas.Canvas) {
	if v.snap == nil {
		view.Message(c, "Reading…")
		return
	}
	listing, name := v.snap.Listing, v.snap.Source.Name
	if len(listing.Files) == 0 {
		view.Message(c, label.Fit(name, 60)+": "+listing.Note)
		return
	}
	if first := listing.Files[0]; c.H >= 6 {
		title := canvas.Line{}.Strong(themes.Text, label.Fit(name, c.W/2)).Add(themes.Text, "  ")
		c.Line(0, 0, canvas.Fitting(c.W, slices.Clip(title).Add(themes.Dim, first.Path), slices.Clip(title).Add(themes.Dim, path.Base(first.Path))))
		c = c.Rows(1, c.H)
		for _, text := range canvas.Wrap(first.Note, c.W) {
			if text != "" && c.H > 4 {
				c.Line(0, 0, canvas.In(themes.Warn, text))
				c = c.Rows(1, c.H)
			}
		}
	}
	if v.jump {
		v.table.Centre(c.H - 1)
		v.jump = false
	}
	table.Draw(&v.table, c, v.columns(), v.rows)
}

func (v *View) columns() []table.Column[row] {
	p := v.snap.Profile
	var heaviest int64
	for _, r := range v.rows {
		heaviest = max(heaviest, r.Total)
	}
	share := func(weight int64) canvas.Line {
		if weight == 0 {
			return nil
		}
		return canvas.Plain(format.Percent(weight, p.Total))
	}
	return []table.Column[row]{
		{Title: "SELF", Width: 6, Drop: 1, Cell: func(r row, _ int) canvas.Line { return share(r.Self) }},
		{Title: "TOTAL", Width: 6, Cell: func(r row, _ int) canvas.Line { return share(r.Total) }},
		{Width: 8, Left: true, Drop: 2, Cell: func(r row, width int) canvas.Line {
			return canvas.Bar(view.KindRole(v.snap.Source.Kind), data.Share(r.Total, heaviest), width)
		}},
		{Title: "LINE", Width: 6, Cell: func(r row, _ int) canvas.Line {
			if r.Number == 0 {
				return nil
			}
			return canvas.In(themes.Dim, strconv.Itoa(r.Number))
		}},
		{Title: "SOURCE", Width: 60, Grow: true, Left: true, Cell: func(r row, _ int) canvas.Line { return v.text(r) }},
	}
}

func (v *View) text(r row) canvas.Line {
	characters := []rune(r.Text)
	text := string(characters[min(v.shift, len(characters)):])
	switch {
	case r.heading != "":
		return canvas.In(themes.Accent, r.heading)
	case r.Number == 0:
		return canvas.In(themes.Dim, "(code without a line)")
	case r.Total == 0:
		return canvas.In(themes.Dim, text)
	}
	return canvas.Plain(text)
}

// Detail describes the line under the cursor.
func (v *View) Detail(width int) canvas.Line {
	r, ok := v.current()
	if !ok || r.heading != "" {
		return nil
	}
	return view.Describe(v.snap.Profile, v.snap.Source.Name, query.Place{File: r.file.Path, Line: r.Number}, r.Total, r.Self, nil, width)
}

// Hints returns the keys for the footer.
func (v *View) Hints() []keys.Hint {
	hints := []keys.Hint{{Action: keys.Back, Text: "back"}}
	if len(v.rows) > 0 {
		hints = append(hints, keys.Hint{Action: keys.NextMatch, Text: "next busy line"}, keys.Hint{Action: keys.Right, Text: "scroll"})
	}
	return hints
}

// Do reports whether the action moves within the source.
func (v *View) Do(action keys.Action) bool {
	switch action {
	case keys.Left:
		v.shift = max(v.shift-scrollStep, 0)
	case keys.Right:
		if slices.ContainsFunc(v.rows, func(r row) bool { return len(r.Text) > v.shift+2*scrollStep }) {
			v.shift += scrollStep
		}
	case keys.NextMatch, keys.PrevMatch:
		for range v.rows {
			v.table.Do(action)
			if r, _ := v.current(); r.Total > 0 {
				break
			}
		}
		v.moved, v.jump = true, true
	default:
		if !v.table.Do(action) {
			return false
		}
		v.moved = true
	}
	return true
}

// Click moves the cursor to a position on the screen.
func (v *View) Click(x, y int) { v.moved = v.table.Click(x, y) || v.moved }

// Scroll moves the cursor down by some rows.
func (v *View) Scroll(rows int) {
	v.table.Move(rows)
	v.moved = true
}
