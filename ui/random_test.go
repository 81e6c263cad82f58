package ui

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"xtop/ui/internal/keys"
)

var styleSequence = regexp.MustCompile("\x1b\\[[0-9;]*m")

// checkBounds checks that the screen is text and colours alone, and within the terminal.
func (s *screen) checkBounds() {
	s.Helper()
	lines := strings.Split(styleSequence.ReplaceAllString(s.model.View().Content, ""), "\n")
	if len(lines) != s.terminal.height {
		s.Fatalf("drew %d lines on a terminal of %d", len(lines), s.terminal.height)
	}
	for _, line := range lines {
		if max(ansi.StringWidth(line), ansi.StringWidthWc(line)) > s.terminal.width || strings.ContainsFunc(line, unicode.IsControl) {
			s.Fatalf("drew %q on a terminal %d wide", line, s.terminal.width)
		}
	}
}

var sizes = [][2]int{{1, 1}, {20, 5}, {2, 40}, {200, 2}, {40, 12}, {80, 24}, {160, 48}}

// pound presses keys, clicks and resizes at random. step runs whenever time passes.
func pound(s *screen, seed uint64, step func()) {
	words := []string{"backspace", ":range 1 3", ":gpu 1", "/a"}
	for _, group := range keys.Default().Groups(^keys.Scope(0)) {
		for _, b := range group.Bindings {
			words = append(words, b.Keys[0])
		}
	}
	words = append(words, slices.Repeat([]string{"enter", "down", "right", "1", "7"}, 4)...)
	random := rand.New(rand.NewPCG(seed, 0))
	for range 700 {
		at := tea.Mouse{X: random.IntN(s.terminal.width + 1), Y: random.IntN(s.terminal.height + 1), Button: tea.MouseLeft}
		switch random.IntN(20) {
		case 0:
			size := sizes[random.IntN(len(sizes))]
			s.resize(size[0], size[1])
		case 1:
			s.resize(1+random.IntN(120), 1+random.IntN(35))
		case 2:
			s.click(at.X, at.Y).click(at.X, at.Y)
		case 3:
			s.send(tea.MouseClickMsg(at)).send(tea.MouseMotionMsg{X: at.X / 2})
		case 4:
			at.Button = tea.MouseWheelUp + tea.MouseButton(random.IntN(2))
			s.send(tea.MouseWheelMsg(at))
		case 5:
			step()
			s.wait(time.Second)
		case 6: // a key comes while a query runs
			_, late := s.model.Update(tea.KeyPressMsg{Code: rune("123vix"[random.IntN(6)])})
			s.model.View()
			s.press(words[random.IntN(len(words))]).run(late)
		default:
			s.press(words[random.IntN(len(words))])
		}
		s.checkBounds()
	}
}

func TestRandomUse(t *testing.T) {
	for seed := range uint64(*rounds) {
		job := newTraining(t, 3).steps(rootPID, 2)
		log := func() []string { return []string{"one", "two"} }
		pound(show(t, 1, 1, Config{Session: job.follow(), Started: true, Log: log}), seed, func() { job.train(1) })
		pound(show(t, 20, 5, Config{Session: job.replay(), Color: "16", ASCII: true}), seed+1000, func() {})
		s, _ := showPicker(t, 1, 1, func() []Candidate { return candidates })
		pound(s, seed, func() {})
	}
}
