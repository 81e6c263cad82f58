// Package canvas is a grid of cells that views draw on and that becomes runs of styled text. Whatever is written
// to it stays text: it is the one place where names from the target meet the terminal.
package canvas

import (
	"strconv"

	"xtop/themes"
)

type cell struct {
	text  string // empty in the second cell of a wide character
	style themes.Style
}

type grid struct {
	cells  []cell
	stride int
	ascii  bool
}

// A Canvas is a rectangle of a grid, with its own origin. Drawing outside it does nothing.
type Canvas struct {
	W, H    int
	Palette *themes.Palette
	grid    *grid
	x, y    int
}

// New returns a blank canvas. With ascii, every other character is drawn as its nearest in ASCII.
func New(w, h int, palette *themes.Palette, ascii bool) Canvas {
	w, h = max(w, 0), max(h, 0)
	c := Canvas{W: w, H: h, Palette: palette, grid: &grid{cells: make([]cell, w*h), stride: w, ascii: ascii}}
	for i := range c.grid.cells {
		c.grid.cells[i].text = " "
	}
	return c
}

// Sub returns the part of c that lies within a rectangle.
func (c Canvas) Sub(x, y, w, h int) Canvas {
	left, top := min(max(x, 0), c.W), min(max(y, 0), c.H)
	c.W, c.H = max(min(x+w, c.W)-left, 0), max(min(y+h, c.H)-top, 0)
	c.x, c.y = c.x+left, c.y+top
	return c
}

// Rows returns n rows of c from y on.
func (c Canvas) Rows(y, n int) Canvas { return c.Sub(0, y, c.W, n) }

// Local turns a position on the screen into one on c, and reports whether it is inside.
func (c Canvas) Local(x, y int) (lx, ly int, inside bool) {
	lx, ly = x-c.x, y-c.y
	return lx, ly, lx >= 0 && lx < c.W && ly >= 0 && ly < c.H
}

// Style returns the style of a role.
func (c Canvas) Style(role themes.Role) themes.Style { return c.Palette.Style(role) }

func (c Canvas) set(x, y int, text string, style themes.Style) {
	if x < 0 || x >= c.W || y < 0 || y >= c.H {
		return
	}
	cells, i := c.grid.cells, (c.y+y)*c.grid.stride+c.x+x
	if cells[i].text == "" {
		cells[i-1].text = " "
	}
	if i+1 < len(cells) && cells[i+1].text == "" {
		cells[i+1].text = " "
	}
	cells[i] = cell{text, style}
}

// Fill draws n cells of a glyph that is one cell wide.
func (c Canvas) Fill(x, y, n int, glyph string, style themes.Style) {
	if c.grid.ascii {
		glyph = toASCII(glyph)
	}
	for i := max(x, 0); i < min(x+n, c.W); i++ {
		c.set(i, y, glyph, style)
	}
}

// Clear blanks the canvas.
func (c Canvas) Clear() {
	for y := range c.H {
		c.Fill(0, y, c.W, " ", themes.Style{})
	}
}

// Text draws s up to the right edge and returns the column after it.
func (c Canvas) Text(x, y int, s string, style themes.Style) int {
	for s != "" && x < c.W {
		var glyph string
		var width int
		glyph, width, s = next(s)
		switch {
		case c.grid.ascii:
			c.Fill(x, y, width, glyph, style)
		case width == 1:
			c.set(x, y, glyph, style)
		case width == 2 && x >= 0 && x+1 < c.W && y >= 0 && y < c.H:
			c.set(x+1, y, " ", style)
			c.set(x, y, glyph, style)
			c.grid.cells[(c.y+y)*c.grid.stride+c.x+x+1].text = ""
		default:
			c.Fill(x, y, width, " ", style)
		}
		x += width
	}
	return x
}

// String returns the whole grid as lines of text, with an escape sequence wherever the style changes.
func (c Canvas) String() string {
	out := make([]byte, 0, 3*len(c.grid.cells))
	for i := 0; i < len(c.grid.cells); i += c.grid.stride {
		if i > 0 {
			out = append(out, '\n')
		}
		row := c.grid.cells[i : i+c.grid.stride]
		for len(row) > 0 && row[len(row)-1] == (cell{text: " "}) {
			row = row[:len(row)-1]
		}
		var current themes.Style
		for _, cell := range row {
			if cell.style != current {
				current = cell.style
				out = appendStyle(out, current)
			}
			out = append(out, cell.text...)
		}
		if current != (themes.Style{}) {
			out = appendStyle(out, themes.Style{})
		}
	}
	return string(out)
}

func appendStyle(out []byte, s themes.Style) []byte {
	out = append(out, "\x1b[0"...)
	if s.Bold {
		out = append(out, ";1"...)
	}
	if s.Reverse {
		out = append(out, ";7"...)
	}
	return append(appendColor(appendColor(out, s.Fg, 30), s.Bg, 40), 'm')
}

// appendColor writes the SGR parameters of c; base is 30 for the foreground and 40 for the background.
func appendColor(out []byte, c themes.Color, base int) []byte {
	var params []int
	i, indexed := c.Index()
	switch {
	case c == 0:
	case indexed && i < 8:
		params = []int{base + i}
	case indexed && i < 16:
		params = []int{base + 60 + i - 8}
	case indexed:
		params = []int{base + 8, 5, i}
	default:
		r, g, b := c.RGB()
		params = []int{base + 8, 2, int(r), int(g), int(b)}
	}
	for _, p := range params {
		out = strconv.AppendInt(append(out, ';'), int64(p), 10)
	}
	return out
}
