package canvas

import (
	"strings"
	"testing"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
	"xtop/themes"
)

func TestText(t *testing.T) {
	for _, c := range []struct {
		text  string
		ascii bool
		want  string
	}{
		{"a\x1b[2Jb", false, "a\uFFFD[2Jb"},
		{"\u009b1m\xff\u202e", false, "\uFFFD1m\uFFFD\uFFFD"},
		{"a数据加载器", false, "a数据加"},
		{"cafe\u0301", false, "cafe\u0301"},
		{"4 µs…数", true, "4 us~??"},
	} {
		screen := New(8, 1, nil, c.ascii)
		screen.Text(0, 0, c.text, themes.Style{})
		if got := screen.String(); got != c.want {
			t.Errorf("%q is drawn as %q, want %q", c.text, got, c.want)
		}
	}
}

func TestStylesAreWrittenAsRuns(t *testing.T) {
	screen := New(9, 1, nil, false)
	screen.Fill(1, 0, 5, "_", themes.Style{Reverse: true})
	if got, want := screen.String(), " \x1b[0;7m_____\x1b[0m"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Whatever is written, and over whatever, a row is text that both ways of measuring find as wide as the screen.
func TestRowsKeepTheirWidth(t *testing.T) {
	awkward := rapid.SampledFrom([]rune("a1 数\u0301\u200d\ufe0f❤👍🏽🇩🇪\u1100\u1161क्षि\u0600\u0d4e\x1b\n\u0085\u00ad"))
	property.Check(t, func(t *rapid.T) {
		const width = 12
		screen := New(width, 1, nil, false)
		for range 3 {
			text := rapid.StringOf(rapid.OneOf(awkward, awkward, rapid.Rune())).Draw(t, "text")
			screen.Sub(rapid.IntRange(0, 3).Draw(t, "left"), 0, 9, 1).Text(rapid.IntRange(-2, 9).Draw(t, "x"), 0, text, themes.Style{})
		}
		screen.Text(width-1, 0, "|", themes.Style{})
		row := screen.String()
		if ansi.StringWidth(row) != width || ansi.StringWidthWc(row) != width || strings.ContainsFunc(row, unicode.IsControl) {
			t.Fatalf("%+q is %d or %d cells wide", row, ansi.StringWidth(row), ansi.StringWidthWc(row))
		}
	})
}
