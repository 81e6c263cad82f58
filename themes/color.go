package themes

import (
	"image/color"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"xtop/internal/fault"
)

// A Color is the terminal's default (the zero value), an index into its palette, or red, green and blue.
type Color uint32

const (
	indexed Color = 1 << 24
	direct  Color = 2 << 24
)

func index(i int) Color { return indexed | Color(i&0xff) }

// Index returns the palette index of c, if it is one.
func (c Color) Index() (int, bool) { return int(c & 0xff), c&indexed != 0 }

// RGB returns the components of c. An index counts as xterm shows it.
func (c Color) RGB() (r, g, b uint8) {
	if i, ok := c.Index(); ok {
		c = fromImage(ansi.IndexedColor(i))
	}
	return uint8(c >> 16), uint8(c >> 8), uint8(c)
}

// RGBA implements color.Color.
func (c Color) RGBA() (r, g, b, a uint32) {
	r8, g8, b8 := c.RGB()
	return color.RGBA{R: r8, G: g8, B: b8, A: 0xff}.RGBA()
}

func fromImage(c color.Color) Color {
	r, g, b, _ := c.RGBA()
	return direct | Color(r>>8<<16|g>>8<<8|b>>8)
}

var ansiNames = []string{"black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"}

func parseColor(value any) (Color, error) {
	switch value := value.(type) {
	case int64:
		if value >= 0 && value <= 255 {
			return index(int(value)), nil
		}
	case string:
		text := strings.ToLower(strings.TrimSpace(value))
		if i, err := strconv.ParseUint(text, 10, 8); err == nil {
			return index(int(i)), nil
		}
		if hex, ok := strings.CutPrefix(text, "#"); ok {
			if len(hex) == 3 {
				hex = string([]byte{hex[0], hex[0], hex[1], hex[1], hex[2], hex[2]})
			}
			if rgb, err := strconv.ParseUint(hex, 16, 24); err == nil && len(hex) == 6 {
				return direct | Color(rgb), nil
			}
		}
		name, bright := strings.CutPrefix(text, "bright-")
		if i := slices.Index(ansiNames, name); i >= 0 {
			if bright {
				i += len(ansiNames)
			}
			return index(i), nil
		}
		if text == "default" {
			return 0, nil
		}
	}
	return 0, fault.New(`Write "#56b4e9", an index from 0 to 255, a name such as "blue" or "bright-blue", or "default".`,
		"%#v is not a colour", value)
}

// linear undoes the gamma of an sRGB component.
func linear(component uint8) float64 {
	v := float64(component) / 255
	if v <= 0.04045 {
		return v / 12.92
	}
	return math.Pow((v+0.055)/1.055, 2.4)
}

func (c Color) luminance() float64 {
	r, g, b := c.RGB()
	return 0.2126*linear(r) + 0.7152*linear(g) + 0.0722*linear(b)
}

// contrast is the WCAG 2 ratio, from 1 to 21.
func contrast(a, b Color) float64 {
	la, lb := a.luminance()+0.05, b.luminance()+0.05
	return max(la, lb) / min(la, lb)
}
