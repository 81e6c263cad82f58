package ui

import (
	"cmp"
	"path"
	"strings"
	"unicode"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
)

// done reports the end of a command.
type done struct {
	command command.Command
	err     error
}

func (m *model) doSession(action keys.Action) tea.Cmd {
	switch action {
	case keys.Save:
		return m.save("")
	case keys.Record:
		if m.snap.Overview.Mirror != "" {
			return m.send(command.StopRecording{})
		}
		return m.record("")
	case keys.GPUDetail:
		return m.send(command.SetGPUDetail{Full: !m.config.GPUFull})
	case keys.TimeFunction:
		if m.tab.scope == keys.Warps {
			return m.toggleWarps()
		}
		return m.timeSelection()
	case keys.Experiment:
		return m.experiment()
	case keys.Suspend:
		if m.config.Control == nil {
			return tea.Suspend
		}
		m.say("Detaching before xtop stops…")
		return m.send(command.Suspend{})
	case keys.Quit:
		if m.config.Started && !m.snap.Ended() && !m.quitting {
			m.asking = true
			return nil
		}
		return m.leave()
	}
	return nil
}

func (m *model) save(file string) tea.Cmd {
	m.say("Saving…")
	return m.send(command.Save{Path: cmp.Or(file, m.fileName())})
}

func (m *model) record(file string) tea.Cmd {
	return m.send(command.Record{Path: cmp.Or(file, m.fileName())})
}

// fileName names a new recording in the working directory. The target chooses its own name, so only harmless
// characters of it are kept.
func (m *model) fileName() string {
	name := strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' || r == '-') {
			return r
		}
		return '_'
	}, path.Base(m.snap.Overview.Target))
	return "xtop-" + name[:min(len(name), 32)] + m.now().Format("-20060102-150405") + ".xtop"
}

func (m *model) send(c command.Command) tea.Cmd {
	if m.config.Control == nil {
		m.fail(fault.New("Attach to a process for that.", "this is a recording"))
		return nil
	}
	m.pending++
	return func() tea.Msg {
		m.commands.Lock()
		defer m.commands.Unlock()
		if m.closed {
			return nil
		}
		return done{c, m.config.Control(c)}
	}
}

func (m *model) fail(err error) { m.message = canvas.In(themes.Error, err.Error()) }

func (m *model) finish(d done) tea.Cmd {
	m.pending--
	m.refresh, m.message = true, nil
	if d.err != nil {
		// A user who is leaving must first see that their file was not saved.
		m.quitting, m.result = false, Result{}
		m.fail(d.err)
		return nil
	}
	if m.quitting {
		return m.leave()
	}
	switch c := d.command.(type) {
	case command.Save:
		m.say("Saved " + c.Path + ". Open it with xtop replay.")
	case command.Record:
		m.say("Recording to " + c.Path + ". " + m.Keys.Key(keys.Record) + " stops.")
	case command.StopRecording:
		m.say("Recorded " + m.snap.Overview.Mirror + ". Open it with xtop replay.")
	case command.SetGPUDetail:
		if m.config.GPUFull = c.Full; c.Full {
			m.say("GPU detail is full: every kernel is timed, whatever it costs.")
		} else {
			m.say("GPU detail is auto: timing keeps to the overhead budget.")
		}
	case command.TimeFunction:
		m.sayTiming(c)
	case command.StartExperiments:
		m.sayExperimenting(c)
	case command.StopExperiments:
		m.say("The experiments have stopped.")
	case command.StopTiming:
		m.say("No longer timing " + canvas.Cut(c.Name, 60) + ".")
	case command.Suspend:
		return tea.Suspend
	}
	return nil
}

func (m *model) resume() tea.Cmd {
	if m.config.Control == nil {
		return nil
	}
	return m.send(command.Resume{})
}

// answer takes the reply to whether the command should be left running. Only "n" ends it.
func (m *model) answer(key string) tea.Cmd {
	switch strings.ToLower(key) {
	case "y", "enter", "ctrl+c":
		m.result.LeaveRunning = true
	case "n":
		m.result.LeaveRunning = false
	case "esc":
		m.asking = false
		return nil
	default:
		return nil
	}
	m.asking = false
	return m.leave()
}

// leave quits once the commands under way have ended.
func (m *model) leave() tea.Cmd {
	if m.quitting = true; m.pending > 0 {
		m.say("Finishing before xtop quits…")
		return nil
	}
	return tea.Quit
}
