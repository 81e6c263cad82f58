package canvas

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
)

const replacement = "\uFFFD"

// next splits the first glyph off s. Control characters, broken bytes, and clusters on whose width terminals
// disagree become the replacement character.
func next(s string) (glyph string, width int, rest string) {
	if b := s[0]; b < utf8.RuneSelf && (len(s) == 1 || s[1] < utf8.RuneSelf) {
		if b < ' ' || b == 0x7f {
			return replacement, 1, s[1:]
		}
		return s[:1], 1, s[1:]
	}
	r, size := utf8.DecodeRuneInString(s)
	if unicode.Is(unicode.Variation_Selector, r) {
		return "", 0, s[size:]
	}
	if r == utf8.RuneError || !unicode.IsGraphic(r) || joins(r) {
		return replacement, 1, s[size:]
	}
	const maxMarks = 4
	end := size
	for range maxMarks {
		mark, n := utf8.DecodeRuneInString(s[end:])
		if !unicode.IsMark(mark) || unicode.Is(unicode.Variation_Selector, mark) {
			break
		}
		end += n
	}
	for _, glyph := range []string{s[:end], s[:size]} {
		if width := agreedWidth(glyph); width > 0 {
			return glyph, width, s[end:]
		}
	}
	return replacement, 1, s[end:]
}

// agreedWidth returns the width of a glyph that measures the same by code points and by clusters, or else 0.
// It is measured between neighbours, because some glyphs merge with the next.
func agreedWidth(glyph string) int {
	if _, ours := asciiGlyphs[glyph]; ours || len(glyph) == 1 {
		return 1
	}
	width, between := ansi.StringWidthWc(glyph), "a"+glyph+glyph+"a"
	if width > 2 || ansi.StringWidthWc(between) != 2*width+2 || ansi.StringWidth(between) != 2*width+2 {
		return 0
	}
	return width
}

// joins reports whether r would merge with a like one beside it: marks, Hangul jamo, flag letters and skin tones.
func joins(r rune) bool {
	return unicode.IsMark(r) || r >= 0x1100 && r <= 0x11ff || r >= 0xa960 && r <= 0xa97f || r >= 0xd7b0 && r <= 0xd7ff ||
		r >= 0x1f1e6 && r <= 0x1f1ff || r >= 0x1f3fb && r <= 0x1f3ff
}

var asciiGlyphs = map[string]string{
	"▁": "_", "▂": ".", "▃": ":", "▄": "-", "▅": "=", "▆": "+", "▇": "*", "█": "#", "■": "#", "▒": "x",
	"─": "-", "━": "=", "│": "|", "▏": "|", "╭": "+", "╮": "+", "╰": "+", "╯": "+", "·": ".", "●": "O",
	"…": "~", "µ": "u", "±": "~", "›": ">", "▼": "v", "▲": "^", "°": " ",
}

func toASCII(glyph string) string {
	if len(glyph) == 1 {
		return glyph
	}
	if plain, ok := asciiGlyphs[glyph]; ok {
		return plain
	}
	return "?"
}

// Width returns the number of cells that Text takes for s.
func Width(s string) (cells int) {
	for s != "" {
		var w int
		_, w, s = next(s)
		cells += w
	}
	return cells
}

// Fits reports whether s takes at most width cells. It reads no more of s than that.
func Fits(s string, width int) bool { return len(prefix(s, width)) == len(s) && width >= 0 }

func prefix(s string, width int) string {
	for rest := s; rest != ""; {
		_, w, after := next(rest)
		if width -= w; width < 0 {
			return s[:len(s)-len(rest)]
		}
		rest = after
	}
	return s
}

// Cut shortens s to at most width cells, ending it with an ellipsis.
func Cut(s string, width int) string {
	switch {
	case Fits(s, width):
		return s
	case width <= 0:
		return ""
	}
	return prefix(s, width-1) + "…"
}

// Wrap breaks s into lines of at most width cells, between words where it can.
func Wrap(s string, width int) []string {
	var safe strings.Builder
	for s != "" {
		var glyph string
		glyph, _, s = next(s)
		safe.WriteString(glyph)
	}
	return strings.Split(lipgloss.Wrap(safe.String(), max(width, 2), ""), "\n")
}
