// Package picker is the list of processes from which the user chooses a target.
package picker

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// A Candidate is a process that could be profiled.
type Candidate struct {
	PID                 int
	Name, Command, User string
	CPU                 float64 // percent of one core; negative when unknown
	RSS                 int64
	GPUs                []int // by nvidia-smi's index
	GPUMemory           int64 // negative when unknown
}

// A List is the candidates, users of a GPU first and then the busiest.
type List struct {
	all, shown []Candidate
	loaded     bool
	pattern    search.Pattern
	table      table.Table
	selected   int // a pid; 0 until the user moves, and the cursor then keeps to the first row
}

// Load replaces the candidates. The cursor stays on its process.
func (l *List) Load(candidates []Candidate) {
	l.all, l.loaded = slices.Clone(candidates), true
	for i := range l.all {
		c := &l.all[i]
		c.Name, c.Command, c.User = format.Text(c.Name), format.Text(c.Command), format.Text(c.User)
	}
	slices.SortFunc(l.all, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(min(len(b.GPUs), 1), min(len(a.GPUs), 1)), cmp.Compare(int(b.CPU), int(a.CPU)), cmp.Compare(b.RSS, a.RSS), a.PID-b.PID)
	})
	l.Search(l.pattern)
}

// Search keeps the candidates whose name, command, user or pid matches.
func (l *List) Search(pattern search.Pattern) {
	l.pattern = pattern
	l.shown = slices.DeleteFunc(slices.Clone(l.all), func(c Candidate) bool {
		return !pattern.Keeps(fmt.Sprint(c.Name, " ", c.Command, " ", c.User, " ", c.PID))
	})
	l.table.Cursor = max(slices.IndexFunc(l.shown, func(c Candidate) bool { return c.PID == l.selected }), 0)
}

// Pattern returns the search.
func (l *List) Pattern() search.Pattern { return l.pattern }

// Chosen returns the pid under the cursor, or 0.
func (l *List) Chosen() int {
	if l.table.Cursor >= len(l.shown) {
		return 0
	}
	return l.shown[l.table.Cursor].PID
}

// Do moves the cursor.
func (l *List) Do(action keys.Action) {
	if l.table.Do(action) {
		l.selected = l.Chosen()
	}
}

// Scroll moves the cursor down by some rows.
func (l *List) Scroll(rows int) {
	l.table.Move(rows)
	l.selected = l.Chosen()
}

// Click moves the cursor to a position on the screen, and reports whether a process is there.
func (l *List) Click(x, y int) bool {
	hit := l.table.Click(x, y)
	l.selected = l.Chosen()
	return hit
}

// Draw draws a title, the list and a line of advice. enter is the key that attaches.
func (l *List) Draw(c canvas.Canvas, enter string) {
	if c.H >= 6 {
		count := format.Plural(int64(len(l.all)), "process")
		if l.pattern.Active() {
			count = fmt.Sprintf("%s: %d of %s", "/"+l.pattern.Text, len(l.shown), count)
		}
		c.Rule(0, canvas.Line{}.Strong(themes.Accent, "xtop").Add(themes.Text, "  pick a process"), canvas.In(themes.Dim, count))
		c.Line(0, c.H-1, canvas.Plain(enter+" attaches. To launch one: ").Add(themes.Accent, "xtop run -- python train.py"))
		c = c.Rows(1, c.H-2)
	}
	switch {
	case !l.loaded:
		view.Message(c, "Listing processes…")
	case len(l.all) == 0:
		view.Message(c, "No process is visible from here. In a container, run xtop in the target's pid namespace.")
	case len(l.shown) == 0:
		view.Message(c, "No process matches the search.")
	}
	table.Draw(&l.table, c, l.columns(), l.shown)
}

func (l *List) columns() []table.Column[Candidate] {
	type column = table.Column[Candidate]
	text := func(role themes.Role, of func(Candidate) string) func(Candidate, int) canvas.Line {
		return func(c Candidate, _ int) canvas.Line { return canvas.In(role, of(c)) }
	}
	columns := []column{
		{Title: "PID", Width: 7, Cell: text(themes.Text, func(c Candidate) string { return strconv.Itoa(c.PID) })},
		{Title: "USER", Width: 10, Left: true, Drop: 5, Cell: text(themes.Dim, func(c Candidate) string { return c.User })},
		{Title: "CPU", Width: 6, Drop: 1, Cell: text(themes.Text, func(c Candidate) string {
			if c.CPU < 0 {
				return format.Unknown
			}
			return fmt.Sprintf("%.0f%%", c.CPU)
		})},
		{Title: "RSS", Width: 8, Drop: 4, Cell: text(themes.Dim, func(c Candidate) string { return format.Bytes(c.RSS) })},
	}
	if len(l.all) > 0 && len(l.all[0].GPUs) > 0 {
		columns = append(columns,
			column{Title: "GPU", Width: 7, Drop: 2, Cell: text(themes.GPU, func(c Candidate) string {
				return strings.ReplaceAll(strings.Trim(fmt.Sprint(c.GPUs), "[]"), " ", ",")
			})},
			column{Title: "GPU MEM", Width: 8, Drop: 3, Cell: text(themes.GPU, gpuMemory)})
	}
	return append(columns,
		column{Title: "NAME", Width: 15, Left: true, Drop: 6, Cell: text(themes.Text, func(c Candidate) string { return c.Name })},
		column{Title: "COMMAND", Width: 30, Grow: true, Left: true, Cell: text(themes.Text, func(c Candidate) string { return cmp.Or(c.Command, c.Name) })})
}

func gpuMemory(c Candidate) string {
	switch {
	case len(c.GPUs) == 0:
		return ""
	case c.GPUMemory < 0:
		return format.Unknown
	}
	return format.Bytes(c.GPUMemory)
}
