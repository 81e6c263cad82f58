// Package heat takes the place of the Top tab while hot memory is the weight: the working set, and the mappings by use.
package heat

import (
	"fmt"
	"math"
	"path"
	"strings"

	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

const labelWidth = 13

type row = *query.HeatMapping

// A View is the page.
type View struct {
	snap  *data.Snapshot
	rows  []row
	table table.Table
}

// Load implements view.View. The cursor keeps to its mapping, unless it is on the first.
func (v *View) Load(s *data.Snapshot) {
	selected := v.selected()
	v.snap, v.rows = s, nil
	for i := range s.Heat.Mappings {
		m := &s.Heat.Mappings[i]
		if !s.Search.Keeps(m.Title()) {
			continue
		}
		if v.table.Cursor > 0 && selected != nil && m.Host == selected.Host && m.PID == selected.PID && m.Start == selected.Start {
			v.table.Cursor = len(v.rows)
		}
		v.rows = append(v.rows, m)
	}
}

func (v *View) selected() row {
	if v.table.Cursor >= len(v.rows) {
		return nil
	}
	return v.rows[v.table.Cursor]
}

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	if len(v.snap.Heat.Intervals) == 0 {
		view.Message(c, v.snap.Why)
		return
	}
	head := v.head(c.W)
	head = head[:min(len(head), c.H/2)]
	for y, line := range head {
		c.Line(0, y, line)
	}
	if c = c.Rows(len(head), c.H); len(v.rows) == 0 {
		view.Message(c, "No mapping matches the search.")
		return
	}
	table.Draw(&v.table, c, v.columns(c.W), v.rows)
}

func (v *View) head(width int) []canvas.Line {
	h := v.snap.Heat
	first := view.Heading("working set").Pad(labelWidth).Strong(themes.Text, format.Bytes(h.Hot)).Add(themes.Text, " of "+format.Bytes(h.Resident)+"  ")
	values := v.workingSets(max(0, min(width-first.Width(), 60)))
	lines := []canvas.Line{append(first, canvas.Spark(themes.Warn, values, canvas.Peak(values, 1)*canvas.Headroom)...)}
	for _, note := range append([][2]string{{"measured", "every " + format.Duration(h.Length) + "; " + h.Method()}}, h.Notes()...) {
		for _, text := range canvas.Wrap(note[1], max(width-labelWidth, 10)) {
			lines, note[0] = append(lines, canvas.In(themes.Dim, note[0]).Pad(labelWidth).Add(themes.Text, text)), ""
		}
	}
	return append(lines, nil)
}

// workingSets gives each column the hot bytes of the intervals that hold its middle.
func (v *View) workingSets(columns int) []float64 {
	window, values := v.snap.Time.Window(), make([]float64, columns)
	for x := range values {
		values[x] = math.NaN()
	}
	scale := float64(columns) / float64(max(1, window.Duration()))
	for _, i := range v.snap.Heat.Intervals {
		end := float64(i.End.Sub(window.From)) * scale
		for x := max(0, int(end-float64(i.Length)*scale+0.5)); x < min(columns, int(end+0.5)); x++ {
			if math.IsNaN(values[x]) {
				values[x] = 0
			}
			values[x] += float64(i.Hot)
		}
	}
	return values
}

func (v *View) columns(width int) []table.Column[row] {
	size := func(title string, drop int, bytes func(row) int64) table.Column[row] {
		return table.Column[row]{Title: title, Width: 9, Drop: drop, Cell: func(m row, _ int) canvas.Line { return canvas.Plain(format.Bytes(bytes(m))) }}
	}
	title := "HOT SHARE"
	if v.rows[0].Cells != nil {
		title = "HOT BY ADDRESS"
	}
	return []table.Column[row]{
		size("HOT", 0, func(m row) int64 { return m.Hot }), size("RESIDENT", 0, func(m row) int64 { return m.Resident }),
		size("UNTOUCHED", 1, func(m row) int64 { return m.Untouched }), size("HUGE", 3, func(m row) int64 { return m.Huge }),
		{Title: "PID", Width: 7, Drop: 2, Cell: func(m row, _ int) canvas.Line { return canvas.In(themes.Dim, fmt.Sprint(m.PID)) }},
		{Title: "MAPPING", Width: width / 5, Left: true, Cell: func(m row, _ int) canvas.Line { return canvas.Plain(path.Base(m.Title())) }},
		{Title: title, Width: 24, Grow: true, Left: true, Cell: strip},
	}
}

var heights = strings.Split("▁▂▃▄▅▆▇", "")

// strip draws a mapping from its start to its end: a dot where memory is cold, and nothing where there is none.
func strip(m row, width int) (line canvas.Line) {
	if m.Cells == nil {
		return canvas.Bar(themes.Accent, data.Share(m.Hot, m.Resident), width)
	}
	hot, resident := make([]float64, width), make([]float64, width)
	scale := float64(width) / float64(max(1, m.End-m.Start))
	for _, c := range m.Cells {
		left, right := float64(c.Start-m.Start)*scale, float64(c.End-m.Start)*scale
		for x := int(min(left, float64(width))); x < width && float64(x) < right; x++ {
			part := (min(right, float64(x+1)) - max(left, float64(x))) / (right - left)
			hot[x], resident[x] = hot[x]+part*float64(c.Hot), resident[x]+part*float64(c.Resident)
		}
	}
	for x := range width {
		switch share := hot[x] / resident[x]; {
		case share > 0.001:
			line = line.Add(themes.Warn, heights[int(math.Round(min(share, 1)*float64(len(heights)-1)))])
		case resident[x] > 0:
			line = line.Add(themes.Dim, "·")
		default:
			line = line.Add(themes.Dim, " ")
		}
	}
	return line
}

// Detail implements view.View.
func (v *View) Detail(int) canvas.Line {
	m := v.selected()
	if m == nil {
		return nil
	}
	facts := []string{fmt.Sprintf("%s at %#x", format.Bytes(int64(m.End-m.Start)), m.Start), "next " + format.Bytes(m.Next) + " hot"}
	if m.Cells != nil {
		facts = append(facts, format.Plural(int64(len(m.Runs)), "hot run"))
	}
	for node, bytes := range m.Nodes {
		if bytes > 0 {
			facts = append(facts, fmt.Sprintf("node %d %s", node, format.Percent(bytes, m.Resident)))
		}
	}
	return canvas.Plain(strings.Join(facts, ", ")+"  ").Strong(themes.Text, m.Title())
}

// Summary implements view.View.
func (v *View) Summary() string {
	return v.snap.Time.Describe() + ", " + format.Plural(int64(len(v.snap.Heat.Intervals)), "interval")
}

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	return append([]keys.Hint{{Action: keys.ShowFlame, Text: "by stack"}, {Action: keys.Search, Text: "search"}}, view.WeightHint(v.snap)...)
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool { return v.table.Do(action) }

// Click implements view.View.
func (v *View) Click(x, y int) bool { return v.table.Click(x, y) }

// Scroll implements view.View.
func (v *View) Scroll(rows int) { v.table.Move(rows) }

// Selection implements view.View. A mapping is no function.
func (*View) Selection() (query.Function, bool) { return query.Function{}, false }

// Select implements view.View.
func (*View) Select(query.Function) {}
