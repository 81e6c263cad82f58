// Package ui is xtop's screen. It reads a session through queries and steers it with commands, so a live session
// and a recording look and work the same.
package ui

import (
	"context"
	"os"

	"xtop/internal/session/command"
	"xtop/recorder/query"
	"xtop/ui/internal/data"
	"xtop/ui/internal/settings"
)

// A Control carries out a command on a live session. It may block, and is never called by two goroutines at once.
type Control = func(command.Command) error

// A Config says what to show, and how.
type Config struct {
	Session *query.Session
	Control Control // nil in replay
	// Filter is the first filter; its times, if set, are the first range.
	Filter  query.Filter
	GPUs    []int // the GPUs to show, by index; nil for the job's own
	GPUFull bool  // every kernel is being timed

	Weight query.Weight // the first
	// Baseline, if set, is another run that stacks are compared with.
	Baseline  *Baseline
	SourceDir string // has source that the session lacks; may be empty

	// Started says that xtop started the target, so that quitting asks what should become of it.
	Started bool
	// Log returns the last lines of a started target's output.
	Log func() []string

	Theme, Color string // empty or "auto" leaves the choice to the settings file and the terminal
	ASCII        bool
}

// A Baseline is the first run of a diff.
type Baseline = data.Baseline

// A Result says how the user left the screen.
type Result struct {
	LeaveRunning bool // the started target should not be ended
	PickAnother  bool
}

// Check returns what is wrong with a theme, a colour depth or the settings file, before anything is drawn.
func Check(theme, color string) error {
	_, err := settings.Load(settings.Flags{Theme: theme, Color: color}, os.Environ())
	return err
}

// Run shows a session until the user quits or ctx ends, which is no error. It handles no signals, and has stopped
// using the session and the control when it returns.
func Run(ctx context.Context, config Config) (Result, error) {
	s, err := settings.Load(settings.Flags{Theme: config.Theme, Color: config.Color, ASCII: config.ASCII}, os.Environ())
	if err != nil {
		return Result{LeaveRunning: true}, err
	}
	m := newModel(config, s)
	defer m.close()
	if err := runProgram(ctx, m); err != nil {
		return Result{LeaveRunning: true}, err
	}
	return m.result, nil
}
