package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"xtop/internal/format"
)

// A table is text in columns. The last column holds the names, which may be of any length.
type table struct {
	header []string
	text   int // how many columns, from the first, hold text and are aligned left
	rows   [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) write(w io.Writer) {
	lines := append([][]string{t.header}, t.rows...)
	widths := make([]int, len(t.header)-1)
	for _, cells := range lines {
		for i := range widths {
			widths[i] = max(widths[i], ansi.StringWidth(cells[i]))
		}
	}
	for _, cells := range lines {
		var line strings.Builder
		for i, width := range widths {
			padding := strings.Repeat(" ", width-ansi.StringWidth(cells[i]))
			if i < t.text {
				line.WriteString(cells[i] + padding + "  ")
			} else {
				line.WriteString(padding + cells[i] + "  ")
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String()+cells[len(widths)], " "))
	}
}

// writeFirst is write for the first rows, with long names cut, and a pointer to the view that has the rest.
func (t *table) writeFirst(w io.Writer, limit int, view string) {
	const nameWidth = 100
	left := len(t.rows) - limit
	if limit > 0 {
		t.rows = t.rows[:min(limit, len(t.rows))]
		for _, cells := range t.rows {
			cells[len(cells)-1] = ansi.Truncate(cells[len(cells)-1], nameWidth, "…")
		}
	}
	t.write(w)
	if limit > 0 && left > 0 {
		fmt.Fprintf(w, "more with: xtop report --view %s\n", view)
	}
}

// show formats a value that may be unknown.
func show[T any](v *T, text func(T) string) string {
	if v == nil {
		return format.Unknown
	}
	return text(*v)
}
