// Package top is the table of functions by self and total weight, with the selected one's callers and callees.
package top

import (
	"fmt"
	"slices"
	"strings"

	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/label"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// The panels, in the order in which the focus moves right.
const (
	functions = iota
	callers
	callees
	panels
)

var sortTitles = []string{data.BySelf: "SELF", data.ByTotal: "TOTAL", data.ByName: "FUNCTION", data.ByChange: "CHANGE"}

// A View is the Top tab.
type View struct {
	snap     *data.Snapshot
	order    data.TopOrder
	selected query.Function // zero until the user moves: the cursor then keeps to the first row
	visited  []query.Function
	tables   [panels]table.Table
	focus    int
	split    bool // the callers and callees are on screen
}

var _ view.View = (*View)(nil)

// Ask adds the order and the selection to a request.
func (v *View) Ask(r *data.Request) {
	if v.order == data.ByChange && !r.Diffing() {
		v.order = data.BySelf
	}
	r.TopOrder, r.TopSelected = v.order, v.selected
}

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) {
	v.snap = s
	if s.TopSelected == v.selected {
		v.tables[functions].Cursor = s.Top.Selected
	}
}

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	top := v.snap.Top
	v.split = c.H >= 12 && c.W >= 60 && len(top.Rows) > 0
	if !v.split {
		v.focus = functions
	}
	for i := range v.tables {
		v.tables[i].Idle = i != v.focus && i != functions
	}
	if v.snap.Profile.Total == 0 {
		view.Message(c, v.snap.Why)
		return
	}
	if shape := canvas.Join("   ", view.Reasons(v.snap.Profile, c.W/30), view.Shape(v.snap)); len(shape) > 0 && c.H >= 6 {
		c.Line(0, 0, shape)
		c = c.Rows(1, c.H)
	}
	if len(top.Rows) == 0 {
		view.Message(c, fmt.Sprintf("None of the %s matches the search.", format.Plural(int64(top.Functions), "function")))
		return
	}
	main := c
	if v.split {
		main = c.Rows(0, c.H-min(c.H/3, 11))
		lower := c.Rows(main.H, c.H)
		v.drawNeighbours(lower.Sub(0, 0, c.W/2-1, lower.H), callers, "callers of ", top.Callers)
		v.drawNeighbours(lower.Sub(c.W/2+1, 0, c.W, lower.H), callees, "callees of ", top.Callees)
	}
	table.Draw(&v.tables[functions], main, v.columns(), top.Rows)
}

func nameCell(fn query.Function, width int) canvas.Line {
	return canvas.In(view.KindRole(fn.Kind), "■ ").Add(themes.Text, label.Fit(fn.Name, width-2))
}

func (v *View) columns() []table.Column[data.TopRow] {
	p := v.snap.Profile
	type row = data.TopRow
	share := func(title string, weight func(row) int64) table.Column[row] {
		return table.Column[row]{Title: title, Width: 6, Cell: func(r row, _ int) canvas.Line { return canvas.Plain(format.Percent(weight(r), p.Total)) }}
	}
	amount := func(drop int, weight func(row) int64) table.Column[row] {
		return table.Column[row]{Title: p.Heading(), Width: 9, Drop: drop, Cell: func(r row, _ int) canvas.Line {
			return canvas.In(themes.Dim, view.Amount(p, weight(r)))
		}}
	}
	self, total := func(r row) int64 { return r.Self }, func(r row) int64 { return r.Total }
	columns := []table.Column[row]{
		share("SELF", self), amount(2, self), share("TOTAL", total), amount(3, total),
		{Title: "FUNCTION", Width: 34, Grow: true, Left: true, Cell: func(r row, width int) canvas.Line { return nameCell(r.Function, width) }},
		{Title: "WHERE", Width: 22, Left: true, Drop: 1, Cell: func(r row, _ int) canvas.Line { return canvas.In(themes.Dim, view.Where(r.Place)) }},
		{Title: "KIND", Width: 9, Left: true, Drop: 4, Cell: func(r row, _ int) canvas.Line { return canvas.In(themes.Dim, view.KindName(r.Kind)) }},
		{Title: "SELF, TOTAL", Width: 20, Left: true, Drop: 5, Cell: func(r row, width int) canvas.Line {
			own := canvas.Bar(view.KindRole(r.Kind), data.Share(r.Self, p.Total), width)
			all := canvas.Bar(themes.Rule, data.Share(r.Total, p.Total), width)
			return own.Add(themes.Rule, strings.Repeat("─", max(all.Width()-own.Width(), 0)))
		}},
	}
	if v.snap.Diffing() {
		columns = slices.Insert(columns, 4, table.Column[row]{Title: "CHANGE", Width: 7, Cell: func(r row, _ int) canvas.Line {
			text, role := view.Change(r.Change)
			return canvas.In(role, text)
		}})
	}
	for i := range columns {
		if columns[i].Title == sortTitles[v.snap.TopOrder] {
			columns[i].Arrow = view.Arrow(v.snap.TopOrder == data.ByName)
		}
	}
	return columns
}

func (v *View) drawNeighbours(c canvas.Canvas, panel int, title string, rows []query.Row) {
	of, p := v.snap.Top.Rows[v.snap.Top.Selected], v.snap.Profile
	c.Rule(0, canvas.In(themes.Dim, title).Strong(themes.Text, label.Fit(label.Short(of.Name), c.W-len(title)-6)), nil)
	table.Draw(&v.tables[panel], c.Rows(1, c.H), []table.Column[query.Row]{
		{Title: "SHARE", Width: 6, Cell: func(r query.Row, _ int) canvas.Line { return canvas.Plain(format.Percent(r.Total, of.Total)) }},
		{Title: "OF ALL", Width: 6, Drop: 1, Cell: func(r query.Row, _ int) canvas.Line { return canvas.In(themes.Dim, format.Percent(r.Total, p.Total)) }},
		{Title: "FUNCTION", Width: 28, Grow: true, Left: true, Cell: func(r query.Row, width int) canvas.Line { return nameCell(r.Function, width) }},
		{Title: "WHERE", Width: 20, Left: true, Drop: 2, Cell: func(r query.Row, _ int) canvas.Line { return canvas.In(themes.Dim, view.Where(r.Place)) }},
	}, rows)
}

// current returns the row under the cursor of the panel that has the focus.
func (v *View) current() (query.Row, bool) {
	i := v.tables[v.focus].Cursor
	if rows := [][]query.Row{callers: v.snap.Top.Callers, callees: v.snap.Top.Callees}[v.focus]; i < len(rows) {
		return rows[i], true
	}
	if i = v.tables[functions].Cursor; i < len(v.snap.Top.Rows) {
		return v.snap.Top.Rows[i].Row, true
	}
	return query.Row{}, false
}

// Do implements view.View. Opening a row of the main table is left to the caller, which shows it in the graph.
func (v *View) Do(action keys.Action) bool {
	switch {
	case action == keys.Sort:
		orders := data.ByChange
		if v.snap.Diffing() {
			orders++
		}
		v.order = (v.order + 1) % orders
	case action == keys.Right && v.split:
		v.focus = (v.focus + 1) % panels
	case action == keys.Left && v.split:
		v.focus = (v.focus + panels - 1) % panels
	case action == keys.Open && v.focus != functions:
		if row, ok := v.current(); ok {
			v.visited = append(v.visited, v.snap.Top.Rows[v.snap.Top.Selected].Function)
			v.Select(row.Function)
		}
	case action == keys.Back && len(v.visited) > 0:
		v.Select(v.visited[len(v.visited)-1])
		v.visited = v.visited[:len(v.visited)-1]
	case action == keys.Back && v.focus != functions:
		v.focus = functions
	case v.tables[v.focus].Do(action):
		v.moved()
	default:
		return false
	}
	return true
}

func (v *View) moved() {
	if row, ok := v.current(); ok && v.focus == functions {
		v.visited = nil
		v.Select(row.Function)
	}
}

// Click implements view.View.
func (v *View) Click(x, y int) bool {
	if order := slices.Index(sortTitles, v.tables[functions].TitleAt(x, y)); order >= 0 {
		v.order = data.TopOrder(order)
	}
	for panel := range v.tables {
		if (panel == functions || v.split) && v.tables[panel].Click(x, y) {
			v.focus = panel
			v.moved()
			return true
		}
	}
	return false
}

// Scroll implements view.View.
func (v *View) Scroll(rows int) {
	v.tables[v.focus].Move(rows)
	v.moved()
}

// Selection implements view.View.
func (v *View) Selection() (query.Function, bool) {
	row, ok := v.current()
	return row.Function, ok
}

// Place returns where the selection is.
func (v *View) Place() query.Place {
	row, _ := v.current()
	return row.Place
}

// Select implements view.View.
func (v *View) Select(fn query.Function) {
	v.selected = fn
	v.tables[callers].Cursor, v.tables[callees].Cursor = 0, 0
}

// Summary implements view.View.
func (v *View) Summary() string { return view.ProfileSummary(v.snap) }

// Detail implements view.View.
func (v *View) Detail(width int) canvas.Line {
	var notes canvas.Line
	if v.snap.Search.Active() {
		notes = view.Found(v.snap, format.Plural(int64(len(v.snap.Top.Rows)), "match"), v.snap.Top.Matched, width)
	}
	row, ok := v.current()
	if !ok {
		return notes
	}
	return view.Describe(v.snap.Profile, row.Name, row.Place, row.Total, row.Self, notes, width)
}

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	open := keys.Hint{Action: keys.Open, Text: "show in graph"}
	if v.focus != functions {
		open.Text = "go there"
	}
	hints := []keys.Hint{open, {Action: keys.Sort, Text: "sort"}, {Action: keys.Search, Text: "search"}}
	if v.split {
		hints = append(hints, keys.Hint{Action: keys.Right, Text: []string{"callers", "callees", "functions"}[v.focus]})
	}
	return append(hints, view.WeightHint(v.snap)...)
}
