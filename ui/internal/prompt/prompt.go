// Package prompt is the line on which searches and commands are typed.
package prompt

import (
	"slices"
	"strings"
	"unicode"

	"xtop/themes"
	"xtop/ui/internal/canvas"
)

const maxLength = 1000

// A Prompt is a line of text being edited.
type Prompt struct {
	Prefix string
	text   []rune
	cursor int
}

// Text returns what has been typed.
func (p *Prompt) Text() string { return string(p.text) }

// Insert adds typed or pasted text at the cursor.
func (p *Prompt) Insert(text string) {
	for _, r := range text {
		if unicode.IsGraphic(r) && len(p.text) < maxLength {
			p.text = slices.Insert(p.text, p.cursor, r)
			p.cursor++
		}
	}
}

// Key applies an editing key, or inserts the key's text.
func (p *Prompt) Key(key, text string) {
	switch key {
	case "left":
		p.cursor = max(p.cursor-1, 0)
	case "right":
		p.cursor = min(p.cursor+1, len(p.text))
	case "home", "ctrl+a":
		p.cursor = 0
	case "end", "ctrl+e":
		p.cursor = len(p.text)
	case "backspace", "ctrl+h":
		p.erase(p.cursor-1, p.cursor)
	case "delete":
		p.erase(p.cursor, p.cursor+1)
	case "ctrl+u":
		p.erase(0, p.cursor)
	case "ctrl+w":
		before := strings.TrimRight(string(p.text[:p.cursor]), " ")
		p.erase(len([]rune(before[:strings.LastIndexByte(before, ' ')+1])), p.cursor)
	default:
		p.Insert(text)
	}
}

func (p *Prompt) erase(from, to int) {
	p.cursor = max(from, 0)
	p.text = slices.Delete(p.text, p.cursor, min(to, len(p.text)))
}

// Draw draws the prompt on the first row of c, with the cursor in view, and a hint where there is room.
func (p *Prompt) Draw(c canvas.Canvas, hint string) {
	before := string(p.text[:p.cursor])
	x := c.Line(0, 0, canvas.Line{}.Strong(themes.Accent, p.Prefix))
	line := c.Sub(x, 0, c.W, 1)
	x = line.Text(min(line.W-2-canvas.Width(before), 0), 0, before, themes.Style{})
	rest := append(slices.Clone(p.text[p.cursor:]), ' ')
	x = line.Text(x, 0, string(rest[:1]), themes.Style{Reverse: true})
	x = line.Text(x, 0, string(rest[1:]), themes.Style{})
	line.Line(max(x+2, line.W-canvas.Width(hint)), 0, canvas.In(themes.Dim, hint))
}
