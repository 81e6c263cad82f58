package ui

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/vt"

	"xtop/internal/session/command"
	"xtop/ui/internal/settings"
)

var (
	update = flag.Bool("update", false, "rewrite the golden screens")
	rounds = flag.Int("rounds", 1, "how many seeds of random use to try")
	keep   = flag.String("keep", "", "a `folder` for the golden screens in colour")
)

// A screen drives a model as Bubble Tea would, but one message at a time and on a clock of its own, and reads what
// it draws through a terminal emulator.
type screen struct {
	testing.TB
	model    tea.Model
	terminal *terminal
	clock    time.Time
	timers   []timer
	outside  []tea.Msg // what the model asked of Bubble Tea: quitting, the clipboard
	commands []command.Command
	deaf     bool // the terminal is behind, and does not answer
}

type timer struct {
	at  time.Time
	msg tea.Msg
}

func look(tb testing.TB, flags settings.Flags) *settings.Settings {
	tb.Helper()
	s, err := settings.Load(flags, []string{"TERM=xterm-256color", "COLORTERM=truecolor", "HOME=" + tb.TempDir()})
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// show opens the screen of a session. A live one gets a control that accepts every command.
func show(tb testing.TB, w, h int, config Config) *screen {
	tb.Helper()
	s := &screen{TB: tb}
	if config.Session.Overview().Live && config.Control == nil {
		config.Control = func(c command.Command) error {
			s.commands = append(s.commands, c)
			return nil
		}
	}
	m := newModel(config, look(tb, settings.Flags{Theme: config.Theme, Color: config.Color, ASCII: config.ASCII}))
	return s.start(m, &m.terminal, w, h)
}

func (s *screen) start(m tea.Model, t *terminal, w, h int) *screen {
	s.model, s.terminal, s.clock = m, t, wallOrigin
	t.now = func() time.Time { return s.clock }
	t.after = func(d time.Duration, msg tea.Msg) tea.Cmd {
		s.timers = append(s.timers, timer{s.clock.Add(d), msg})
		return nil
	}
	s.run(m.Init())
	s.outside = nil
	return s.resize(w, h)
}

func (s *screen) send(msg tea.Msg) *screen {
	_, cmd := s.model.Update(msg)
	s.model.View()
	s.run(cmd)
	return s
}

func (s *screen) run(cmd tea.Cmd) {
	if cmd == nil {
		return
	}
	switch msg := cmd().(type) {
	case tea.BatchMsg:
		for _, cmd := range msg {
			s.run(cmd)
		}
	default:
		s.outside = append(s.outside, msg)
		if !s.deaf && isMessage(msg, tea.RequestCursorPosition()) {
			msg = tea.CursorPositionMsg{}
		}
		s.send(msg)
	}
}

func isMessage(msg, want tea.Msg) bool {
	_, isList := msg.([]Candidate)
	return !isList && msg == want
}

// asked reports whether the model has sent a message to Bubble Tea.
func (s *screen) asked(want tea.Msg) bool {
	for _, msg := range s.outside {
		if isMessage(msg, want) {
			return true
		}
	}
	return false
}

func (s *screen) resize(w, h int) *screen { return s.send(tea.WindowSizeMsg{Width: w, Height: h}) }

// wait lets time pass, and fires the timers that fall due.
func (s *screen) wait(d time.Duration) *screen {
	end := s.clock.Add(d)
	for len(s.timers) > 0 && !s.timers[0].at.After(end) {
		due := s.timers[0]
		s.clock, s.timers = due.at, s.timers[1:]
		s.send(due.msg)
	}
	s.clock = end
	return s
}

var namedKeys = map[string]rune{
	"enter": tea.KeyEnter, "esc": tea.KeyEscape, "tab": tea.KeyTab, "space": tea.KeySpace, "backspace": tea.KeyBackspace, "f1": tea.KeyF1,
	"up": tea.KeyUp, "down": tea.KeyDown, "left": tea.KeyLeft, "right": tea.KeyRight,
	"home": tea.KeyHome, "end": tea.KeyEnd, "pgup": tea.KeyPgUp, "pgdown": tea.KeyPgDown,
}

// press takes the names of keys, and text to type.
func (s *screen) press(words ...string) *screen {
	for _, word := range words {
		switch letter, ctrl := strings.CutPrefix(word, "ctrl+"); {
		case namedKeys[word] != 0:
			s.send(tea.KeyPressMsg{Code: namedKeys[word]})
		case word == "shift+tab":
			s.send(tea.KeyPressMsg{Code: tea.KeyTab, Mod: tea.ModShift})
		case ctrl:
			s.send(tea.KeyPressMsg{Code: rune(letter[0]), Mod: tea.ModCtrl})
		default:
			for _, r := range word {
				s.send(tea.KeyPressMsg{Code: r, Text: string(r)})
			}
		}
	}
	return s
}

func (s *screen) click(x, y int) *screen {
	at := tea.Mouse{X: x, Y: y, Button: tea.MouseLeft}
	return s.send(tea.MouseClickMsg(at)).send(tea.MouseReleaseMsg(at))
}

func (s *screen) emulate() *vt.Emulator {
	e := vt.NewEmulator(s.terminal.width, s.terminal.height)
	if _, err := e.WriteString(strings.ReplaceAll(s.model.View().Content, "\n", "\r\n")); err != nil {
		s.Fatal(err)
	}
	return e
}

func (s *screen) text() string { return s.emulate().String() }

// find returns the position of the first text on the screen. No wide character may come before it on its line.
func (s *screen) find(text string) (x, y int) {
	s.Helper()
	for y, line := range strings.Split(s.text(), "\n") {
		if before, _, found := strings.Cut(line, text); found {
			return utf8.RuneCountInString(before), y
		}
	}
	s.Fatalf("the screen lacks %q:\n%s", text, s.text())
	return 0, 0
}

// want checks that the screen has each text, and lacks those that start with "not ".
func (s *screen) want(texts ...string) *screen {
	s.Helper()
	got := s.text()
	for _, want := range texts {
		if text, absent := strings.CutPrefix(want, "not "); strings.Contains(got, text) == absent {
			s.Fatalf("want %q on the screen:\n%s", want, got)
		}
	}
	return s
}

func (s *screen) golden(name string) *screen {
	s.Helper()
	file, got := filepath.Join("testdata", name+".txt"), s.text()+"\n"
	if *keep != "" {
		s.write(filepath.Join(*keep, name+".ansi"), s.model.View().Content)
	}
	if *update {
		s.write(file, got)
	}
	if want, err := os.ReadFile(file); err != nil || got != string(want) {
		s.Errorf("the screen differs from %s (-update rewrites it); error %v:\n%s", file, err, got)
	}
	return s
}

func (s *screen) write(file, text string) {
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		s.Fatal(err)
	}
}
