package themes

import (
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"xtop/internal/fault"
)

// A Style is how a cell is drawn. The zero value is the terminal's own.
type Style struct {
	Fg, Bg        Color
	Bold, Reverse bool
}

// Strong returns s in bold.
func (s Style) Strong() Style {
	s.Bold = true
	return s
}

// A Palette is a theme fitted to a terminal.
type Palette struct {
	Depth  Depth
	styles [roleCount][]Style
}

// Palette fits t to a depth.
func (t *Theme) Palette(depth Depth) *Palette {
	p := &Palette{Depth: depth}
	for role := range roleCount {
		if depth == NoColor {
			p.styles[role] = []Style{{Reverse: role == Selected, Bold: role == Match || role == Warn || role == Error}}
			continue
		}
		shades := t.shades[depth][role]
		if len(shades) == 1 && !isBasic(shades[0]) && depth == TrueColor && role >= FrameNative && role <= FrameGPU {
			c := shades[0]
			shades = []Color{c, fromImage(lipgloss.Lighten(c, 0.06)), fromImage(lipgloss.Darken(c, 0.08)), fromImage(lipgloss.Lighten(c, 0.12))}
		}
		for _, c := range shades {
			if _, ok := c.Index(); c != 0 && !ok && depth == Colors256 {
				c = index(int(ansi.Convert256(c)))
			}
			p.styles[role] = append(p.styles[role], styleOf(role, c, depth))
		}
	}
	return p
}

func styleOf(role Role, c Color, depth Depth) Style {
	switch {
	case !role.fills():
		return Style{Fg: c}
	case c == 0:
		return Style{Reverse: role == Selected}
	case isBasic(c):
		// These are the user's own colours, chosen to be read against the background, so the background is the ink.
		return Style{Fg: c, Reverse: true}
	}
	black, white := direct, direct|0xffffff
	if depth == Colors256 {
		black, white = index(16), index(231)
	}
	if contrast(c, black) >= contrast(c, white) {
		return Style{Fg: black, Bg: c}
	}
	return Style{Fg: white, Bg: c}
}

// Reversed returns a palette that looks the same, but fills cells in reverse video. A renderer draws a run of
// coloured blanks by erasing it, which GNU screen answers with the default background; reversed blanks it must write.
func (p *Palette) Reversed() *Palette {
	reversed := &Palette{Depth: p.Depth}
	for role, styles := range p.styles {
		for _, s := range styles {
			if s.Bg != 0 {
				s.Fg, s.Bg, s.Reverse = s.Bg, s.Fg, true
			}
			reversed.styles[role] = append(reversed.styles[role], s)
		}
	}
	return reversed
}

// Style returns the first shade of a role.
func (p *Palette) Style(role Role) Style { return p.styles[role][0] }

// Shade returns the shade of a role that a hash selects.
func (p *Palette) Shade(role Role, hash uint32) Style {
	return p.styles[role][hash%uint32(len(p.styles[role]))]
}

// Ramp returns the shade that lies a fraction of the way from a role's first to its last.
func (p *Palette) Ramp(role Role, fraction float64) Style {
	shades := p.styles[role]
	return shades[min(max(int(fraction*float64(len(shades))), 0), len(shades)-1)]
}

// Swatch returns a style that draws a glyph in the colour with which a role fills cells.
func (p *Palette) Swatch(role Role) Style {
	s := p.Style(role)
	if s.Bg != 0 && !s.Reverse {
		return Style{Fg: s.Bg}
	}
	return Style{Fg: s.Fg}
}

// DepthOf returns the depth that a --color value asks for. "auto" and "" read the environment.
func DepthOf(color string, environ []string) (Depth, error) {
	switch strings.ToLower(color) {
	case "", "auto":
		if slices.ContainsFunc(environ, func(v string) bool { return strings.HasPrefix(v, "NO_COLOR=") && v != "NO_COLOR=" }) {
			return NoColor, nil
		}
		return detect(environ), nil
	case "always":
		return min(detect(slices.DeleteFunc(slices.Clone(environ), func(v string) bool { return strings.HasPrefix(v, "NO_COLOR=") })), Colors16), nil
	case "truecolor", "24bit":
		return TrueColor, nil
	case "256":
		return Colors256, nil
	case "16":
		return Colors16, nil
	case "none", "never":
		return NoColor, nil
	}
	return 0, fault.New("Use auto, always, truecolor, 256, 16 or none.", "%q is not a colour depth", color)
}

func detect(environ []string) Depth {
	// colorprofile doubts COLORTERM under tmux, which fits true colour to its own terminal.
	inTmux := slices.ContainsFunc(environ, func(v string) bool { return strings.HasPrefix(v, "TMUX=") })
	if inTmux && slices.Contains(environ, "COLORTERM=truecolor") {
		return TrueColor
	}
	switch colorprofile.Env(environ) {
	case colorprofile.TrueColor:
		return TrueColor
	case colorprofile.ANSI256:
		return Colors256
	case colorprofile.ANSI:
		return Colors16
	}
	return NoColor
}
