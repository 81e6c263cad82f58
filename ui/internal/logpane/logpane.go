// Package logpane shows the output of a command that xtop started.
package logpane

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/table"
)

type size int

const (
	small size = iota
	full
	hidden
)

// A Pane is a few lines under the tab, or the whole panel, or hidden.
type Pane struct {
	Page table.Page
	size size
}

// Cycle goes to the next size.
func (p *Pane) Cycle() { p.size, p.Page = (p.size+1)%(hidden+1), table.Page{} }

// Full reports whether the pane covers the tab.
func (p *Pane) Full() bool { return p.size == full }

// Shrink returns to the small size.
func (p *Pane) Shrink() { p.size, p.Page = small, table.Page{} }

// Height returns how many of a panel's rows the pane takes.
func (p *Pane) Height(panel int) int {
	switch {
	case p.size == full:
		return panel
	case p.size == hidden || panel < 12:
		return 0
	}
	return min(panel/5, 7)
}

// Draw draws the lines, keeping to their end unless the user has scrolled away from it.
func (p *Pane) Draw(c canvas.Canvas, output []string, key string) {
	c.Rule(0, canvas.Line{}.Strong(themes.Text, "output"), canvas.In(themes.Accent, key).Add(themes.Dim, []string{" enlarge", " hide", ""}[p.size]))
	c = c.Rows(1, c.H)
	if len(output) == 0 {
		c.Line(0, 0, canvas.In(themes.Dim, "The command has printed nothing yet."))
	}
	if !p.Full() {
		output = output[max(len(output)-c.H, 0):]
	}
	if p.Page.AtEnd() {
		p.Page.ShowEnd(len(output))
	}
	lines := make([]canvas.Line, len(output))
	for i, text := range output {
		lines[i] = canvas.Plain(plain(text))
	}
	p.Page.Draw(c, lines)
}

// plain returns what a terminal would leave of a line, without its colours: a progress bar shows its last state.
func plain(line string) string {
	line = strings.TrimRight(line, "\r\n")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	if strings.IndexByte(line, ansi.ESC) >= 0 {
		line = ansi.Strip(line)
	}
	return strings.ReplaceAll(line, "\t", "    ")
}
