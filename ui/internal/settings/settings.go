// Package settings joins the settings file, the flags and the environment into how the screen looks and answers.
package settings

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"xtop/internal/config"
	"xtop/internal/fault"
	"xtop/internal/tomlfile"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
)

// Flags are the choices of the command line, which override the file's.
type Flags struct {
	Theme, Color string
	ASCII        bool
}

// Settings are the user's choices.
type Settings struct {
	Keys  *keys.Map
	Mouse bool

	ascii    bool
	reversed bool // the terminal may not erase in colour
	dir      string
	depth    themes.Depth
	palettes [2]*themes.Palette // for a dark and a light background
	light    bool
}

// Load reads settings.toml, if there is one, from xtop's folder under $XDG_CONFIG_HOME or ~/.config.
func Load(flags Flags, environ []string) (*Settings, error) {
	s := &Settings{Keys: keys.Default(), Mouse: true}
	s.dir = config.Dir(func(name string) string { return getenv(environ, name) })
	path, data, err := config.Read(s.dir)
	if err != nil {
		return nil, err
	}
	file, err := s.parse(path, data)
	if err != nil {
		return nil, err
	}
	s.ascii = flags.ASCII || file.ASCII || !speaksUTF8(environ)
	term := getenv(environ, "TERM")
	s.reversed = strings.HasPrefix(term, "screen") || strings.HasPrefix(term, "tmux")
	if s.depth, err = themes.DepthOf(chosen(flags.Color, file.Color), environ); err != nil {
		return nil, err
	}
	theme := chosen(flags.Theme, file.Theme)
	if err = s.SetTheme(theme); err != nil && theme != flags.Theme {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, err
}

// chosen prefers the flag, unless it leaves the choice open.
func chosen(flag, file string) string {
	if flag == "" || flag == "auto" {
		return file
	}
	return flag
}

func (s *Settings) parse(path string, data []byte) (file Flags, err error) {
	err = tomlfile.Walk(path, data, func(key string, value any) error {
		if action, ok := strings.CutPrefix(key, "keys."); ok {
			var list []string
			for _, v := range tomlfile.List(value) {
				list = append(list, fmt.Sprint(v))
			}
			return s.Keys.Bind(keys.Action(action), list)
		}
		if strings.HasPrefix(key, config.Defaults+".") {
			return nil // the command line's
		}
		switch key {
		case "theme":
			return assign(&file.Theme, key, value, `theme = "light"`)
		case "color":
			file.Color = fmt.Sprint(value)
			_, err := themes.DepthOf(file.Color, nil)
			return err
		case "ascii":
			return assign(&file.ASCII, key, value, "ascii = true")
		case "mouse":
			return assign(&s.Mouse, key, value, "mouse = false")
		}
		return fault.New("The settings are theme, color, ascii, mouse and the tables [keys] and [defaults].", "unknown setting %q", key)
	})
	return file, err
}

func assign[T any](to *T, key string, value any, example string) error {
	typed, ok := value.(T)
	if !ok {
		return fault.New("Write it like this: "+example, "%s cannot be %#v", key, value)
	}
	*to = typed
	return nil
}

func getenv(environ []string, name string) (value string) {
	for _, entry := range environ {
		if v, ok := strings.CutPrefix(entry, name+"="); ok {
			value = v
		}
	}
	return value
}

// speaksUTF8 trusts a locale that is set. Containers and sudo often set none, on terminals that do speak it.
func speaksUTF8(environ []string) bool {
	locale := strings.ToLower(cmp.Or(getenv(environ, "LC_ALL"), getenv(environ, "LC_CTYPE"), getenv(environ, "LANG")))
	return locale == "" || strings.Contains(locale, "utf-8") || strings.Contains(locale, "utf8")
}

// SetTheme changes the theme, or returns why it cannot.
func (s *Settings) SetTheme(name string) error {
	var palettes [2]*themes.Palette
	for i := range palettes {
		theme, err := themes.Load(name, filepath.Join(s.dir, "themes"), i == 1)
		if err != nil {
			return err
		}
		if palettes[i] = theme.Palette(s.depth); s.reversed {
			palettes[i] = palettes[i].Reversed()
		}
	}
	s.palettes = palettes
	return nil
}

// SetLight says whether the terminal's background is light.
func (s *Settings) SetLight(light bool) { s.light = light }

// Canvas returns a blank screen in the chosen look.
func (s *Settings) Canvas(w, h int) canvas.Canvas {
	if s.light {
		return canvas.New(w, h, s.palettes[1], s.ascii)
	}
	return canvas.New(w, h, s.palettes[0], s.ascii)
}
