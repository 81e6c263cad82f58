package ui

import (
	"context"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"xtop/internal/fault"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/settings"
)

const (
	doubleClick = 400 * time.Millisecond
	wheelRows   = 3
)

// terminal is what the session's screen and the picker both know of the terminal.
type terminal struct {
	*settings.Settings
	width, height int
	// now and after are the clock, which tests replace.
	now   func() time.Time
	after func(time.Duration, tea.Msg) tea.Cmd

	lastClick   tea.Mouse
	lastClickAt time.Time
}

func newTerminal(s *settings.Settings) terminal {
	return terminal{Settings: s, now: time.Now, after: func(d time.Duration, msg tea.Msg) tea.Cmd {
		return tea.Tick(d, func(time.Time) tea.Msg { return msg })
	}}
}

func (t *terminal) observe(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		t.width, t.height = msg.Width, msg.Height
	case tea.BackgroundColorMsg:
		t.SetLight(!msg.IsDark())
	}
}

// isDouble notes a click, and reports whether it is the second of a pair.
func (t *terminal) isDouble(click tea.Mouse) bool {
	double := click == t.lastClick && t.now().Sub(t.lastClickAt) < doubleClick
	t.lastClick, t.lastClickAt = click, t.now()
	if double {
		t.lastClickAt = time.Time{}
	}
	return double
}

// wheel returns the rows by which a turn of the wheel scrolls down.
func wheel(turn tea.Mouse) int {
	return map[tea.MouseButton]int{tea.MouseWheelUp: -wheelRows, tea.MouseWheelDown: wheelRows}[turn.Button]
}

func (t *terminal) show(c canvas.Canvas) tea.View {
	v := tea.NewView(c.String())
	v.AltScreen = true
	if t.Mouse {
		v.MouseMode = tea.MouseModeCellMotion
	}
	return v
}

func runProgram(ctx context.Context, m tea.Model, options ...tea.ProgramOption) error {
	// The palette is already fitted to the terminal, so the renderer must not fit it again.
	options = append(options, tea.WithContext(ctx), tea.WithoutSignalHandler(), tea.WithColorProfile(colorprofile.TrueColor))
	_, err := tea.NewProgram(m, options...).Run()
	if err == nil || ctx.Err() != nil {
		return nil
	}
	return fault.New("Without a screen, use xtop record and xtop report.", "the screen failed: %w", err)
}
