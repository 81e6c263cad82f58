// Package help draws the key table: in full for a view, and in short as the footer.
package help

import (
	"slices"
	"strings"

	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

const (
	keyWidth    = 16
	columnWidth = 50
)

// A Topic is a section of help that is not about keys.
type Topic struct {
	Title   string
	Entries [][2]string // a term and its meaning
}

// Draw draws the help in a dialog, in as many columns as fit.
func Draw(c canvas.Canvas, page *table.Page, title string, groups []keys.Group, topics ...Topic) {
	var all []Topic
	for _, group := range groups {
		topic := Topic{Title: group.Title}
		for _, b := range group.Bindings {
			topic.Entries = append(topic.Entries, [2]string{keys.Spell(strings.Join(b.Keys, " ")), b.Help})
		}
		all = append(all, topic)
	}
	all = append(all, topics...)
	columns := make([][]canvas.Line, min(max((c.W-4)/columnWidth, 1), 3, len(all)))
	for _, topic := range all {
		column := &columns[0]
		for i := range columns {
			if len(columns[i]) < len(*column) {
				column = &columns[i]
			}
		}
		*column = append(*column, view.Heading(topic.Title))
		for _, entry := range topic.Entries {
			*column = append(*column, canvas.Line{}.Strong(themes.Text, entry[0]+" ").Pad(keyWidth).Add(themes.Text, entry[1]))
		}
		*column = append(*column, nil)
	}
	lines := make([]canvas.Line, len(slices.MaxFunc(columns, func(a, b []canvas.Line) int { return len(a) - len(b) }))-1)
	for i, column := range columns {
		for y, line := range column[:len(column)-1] {
			lines[y] = append(lines[y].Pad(i*columnWidth), line...)
		}
	}
	page.Draw(c.Dialog(title, len(columns)*columnWidth, len(lines)), lines)
}

// Footer draws as many of the hints as fit, and always the keys for help and quitting.
func Footer(c canvas.Canvas, m *keys.Map, scope keys.Scope, hints []keys.Hint) {
	spell := func(hints []keys.Hint, width int) (line canvas.Line) {
		for _, hint := range hints {
			longer := canvas.Join("   ", line, canvas.In(themes.Accent, m.Key(hint.Action)).Add(themes.Dim, " "+hint.Text))
			if m.Applies(hint.Action, scope) && longer.Width() <= width {
				line = longer
			}
		}
		return line
	}
	right := spell([]keys.Hint{{Action: keys.Help, Text: "help"}, {Action: keys.Quit, Text: "quit"}}, c.W)
	c.Split(0, spell(hints, c.W-right.Width()-3), right)
}
