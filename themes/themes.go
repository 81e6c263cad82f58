// Package themes gives each role on the screen its colour, from a built-in theme or a user's file, for terminals
// with true colour, 256 colours, 16 or none.
package themes

import (
	"embed"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/tomlfile"
)

// A Role is a purpose that colour serves.
type Role int

// Roles up to GPU colour text on the terminal's own background. The rest fill cells, under black or white text.
const (
	Text Role = iota
	Dim
	Rule
	Accent
	OK
	Warn
	Error
	CPU
	GPU

	Selected
	Match
	FrameNative
	FramePython
	FrameKernel
	FrameGPU
	FrameOther
	FrameFaded
	DiffMore
	DiffLess

	roleCount
)

var roleNames = [roleCount]string{
	"text", "dim", "rule", "accent", "ok", "warn", "error", "cpu", "gpu", "selected", "match",
	"frame.native", "frame.python", "frame.kernel", "frame.gpu", "frame.other", "frame.faded", "diff.more", "diff.less",
}

func (r Role) String() string { return roleNames[r] }

func (r Role) fills() bool { return r >= Selected }

// Depth is how many colours a terminal shows.
type Depth int

// The depths, richest first.
const (
	TrueColor Depth = iota
	Colors256
	Colors16
	NoColor
)

// sections names the table of a theme file that serves each depth.
var sections = []string{"colors", "colors256", "colors16"}

const maxShades = 16

// A Theme holds the shades of each role at each depth.
type Theme struct {
	shades [NoColor][roleCount][]Color
}

//go:embed builtin/*.toml
var builtin embed.FS

// Names lists the built-in themes. "auto" and "colorblind" follow the terminal's background.
var Names = []string{"auto", "dark", "light", "colorblind", "colorblind-dark", "colorblind-light"}

// Load returns the theme of that name: a built-in one, NAME.toml in dir, or the file at that path. light says
// whether the terminal's background is light.
func Load(name, dir string, light bool) (*Theme, error) {
	if lower := strings.ToLower(name); name == "" || slices.Contains(Names, lower) {
		return loadBuiltin(lower, light)
	}
	path := name
	if filepath.Base(name) == name && filepath.Ext(name) == "" {
		path = filepath.Join(dir, name+".toml")
	}
	data, err := tomlfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("Use one of "+strings.Join(Names, ", ")+", or the path of a theme file.",
			"there is no theme %q and no file %s", name, path)
	}
	if err != nil {
		return nil, err
	}
	return parse(path, data, light)
}

func loadBuiltin(name string, light bool) (*Theme, error) {
	variant := "dark"
	if light {
		variant = "light"
	}
	switch name {
	case "", "auto":
		name = variant
	case "colorblind":
		name += "-" + variant
	}
	data, err := builtin.ReadFile("builtin/" + name + ".toml")
	if err != nil {
		return nil, err
	}
	theme, _, err := parseOwn(name, data)
	return theme, err
}

// parse reads a user's theme, and takes the roles that it leaves out from the theme that it extends.
func parse(name string, data []byte, light bool) (*Theme, error) {
	theme, extends, err := parseOwn(name, data)
	if err != nil {
		return nil, err
	}
	base, err := loadBuiltin(extends, light)
	if err != nil {
		return nil, err
	}
	for role := range roleCount {
		if own := theme.shades[TrueColor][role]; own != nil {
			// The user's colour wins wherever the terminal can come near it.
			base.shades[TrueColor][role], base.shades[Colors256][role] = own, own
			if isBasic(own[0]) {
				base.shades[Colors16][role] = own[:1]
			}
		}
		for _, depth := range []Depth{Colors256, Colors16} {
			if own := theme.shades[depth][role]; own != nil {
				base.shades[depth][role] = own
			}
		}
	}
	return base, nil
}

func isBasic(c Color) bool {
	i, ok := c.Index()
	return c == 0 || ok && i < 16
}

func parseOwn(name string, data []byte) (theme *Theme, extends string, err error) {
	theme = &Theme{}
	err = tomlfile.Walk(name, data, func(key string, value any) error {
		if key != "extends" {
			return theme.set(key, value)
		}
		extends, _ = value.(string)
		if extends = strings.ToLower(extends); !slices.Contains(Names, extends) {
			return fault.New("Use one of "+strings.Join(Names, ", ")+".", "%#v is not a built-in theme", value)
		}
		return nil
	})
	return theme, extends, err
}

func (t *Theme) set(key string, value any) error {
	section, name, _ := strings.Cut(key, ".")
	depth := slices.Index(sections, section)
	if depth < 0 {
		return fault.New("Put roles under [colors], [colors256] or [colors16]; only extends stands above them.", "unknown key %q", key)
	}
	role := slices.Index(roleNames[:], name)
	if role < 0 {
		return fault.New("The roles are "+strings.Join(roleNames[:], ", ")+".", "unknown role %q", name)
	}
	values := tomlfile.List(value)
	if len(values) == 0 || len(values) > maxShades {
		return fault.New("Give one colour, or a list of up to 16 shades.", "%s has %d colours", name, len(values))
	}
	var shades []Color
	for _, value := range values {
		c, err := parseColor(value)
		if err != nil {
			return err
		}
		if Depth(depth) == Colors16 && !isBasic(c) {
			return fault.New(`Under [colors16], write a name such as "blue" or an index from 0 to 15.`, "%#v is not one of the 16 colours", value)
		}
		shades = append(shades, c)
	}
	t.shades[depth][role] = shades
	return nil
}
