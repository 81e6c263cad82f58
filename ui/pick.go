package ui

import (
	"context"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"

	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/help"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/picker"
	"xtop/ui/internal/prompt"
	"xtop/ui/internal/search"
	"xtop/ui/internal/settings"
	"xtop/ui/internal/table"
)

// A Candidate is a process that the picker offers.
type Candidate = picker.Candidate

// A PickConfig says what the picker lists, and how.
type PickConfig struct {
	// List may block. It is called again a moment after each return, and the last call may outlast Pick.
	List func() []Candidate
	// Check, if set, says why a process cannot be attached to. The picker shows that and stays open.
	Check        func(pid int) error
	Theme, Color string
	ASCII        bool
}

// Pick lets the user choose a process. The pid is 0 when they quit or ctx ends.
func Pick(ctx context.Context, config PickConfig) (pid int, err error) {
	s, err := settings.Load(settings.Flags{Theme: config.Theme, Color: config.Color, ASCII: config.ASCII}, os.Environ())
	if err != nil {
		return 0, err
	}
	m := &pickModel{terminal: newTerminal(s), source: config.List, check: config.Check}
	err = runProgram(ctx, m)
	return m.chosen, err
}

const listInterval = time.Second

type relist struct{}

type pickModel struct {
	terminal
	source  func() []Candidate
	list    picker.List
	prompt  *prompt.Prompt
	help    *table.Page
	chosen  int
	check   func(pid int) error
	refusal error // shown until the next key
}

func (m *pickModel) fetch() tea.Msg { return m.source() }

func (m *pickModel) Init() tea.Cmd { return tea.Batch(tea.RequestBackgroundColor, m.fetch) }

func (m *pickModel) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	m.observe(msg)
	switch msg := msg.(type) {
	case relist:
		return m, m.fetch
	case []Candidate:
		m.list.Load(msg)
		return m, m.after(listInterval, relist{})
	case tea.KeyPressMsg:
		m.refusal = nil
		if m.prompt != nil {
			return m, m.edit(msg)
		}
		return m, m.do(m.Keys.Action(msg.String(), keys.Picker))
	case tea.PasteMsg:
		if m.prompt != nil {
			m.prompt.Insert(msg.Content)
			m.list.Search(search.Compile(m.prompt.Text()))
		}
	case tea.MouseWheelMsg:
		m.list.Scroll(wheel(msg.Mouse()))
	case tea.MouseClickMsg:
		if msg.Button == tea.MouseLeft && m.help == nil && m.list.Click(msg.X, msg.Y) && m.isDouble(msg.Mouse()) {
			return m, m.do(keys.Open)
		}
	}
	return m, nil
}

func (m *pickModel) edit(key tea.KeyPressMsg) tea.Cmd {
	switch name := key.String(); name {
	case "enter":
		m.prompt = nil
	case "esc":
		m.prompt = nil
		m.list.Search(search.Pattern{})
	case "up", "down", "pgup", "pgdown", "ctrl+c":
		return m.do(m.Keys.Action(name, keys.Picker))
	default:
		m.prompt.Key(name, key.Text)
		m.list.Search(search.Compile(m.prompt.Text()))
	}
	return nil
}

func (m *pickModel) do(action keys.Action) tea.Cmd {
	switch {
	case action == keys.Quit:
		return tea.Quit
	case action == keys.Suspend:
		return tea.Suspend
	case m.help != nil:
		if !m.help.Do(action) {
			m.help = nil
		}
	case action == keys.Help:
		m.help = &table.Page{}
	case action == keys.Mouse:
		m.Mouse = !m.Mouse
	case action == keys.Search:
		m.prompt = &prompt.Prompt{Prefix: "/"}
	case action == keys.Back:
		m.list.Search(search.Pattern{})
	case action == keys.Open:
		return m.open(m.list.Chosen())
	default:
		m.list.Do(action)
	}
	return nil
}

func (m *pickModel) open(pid int) tea.Cmd {
	if pid == 0 {
		return nil
	}
	if m.check != nil {
		if m.refusal = m.check(pid); m.refusal != nil {
			return nil
		}
	}
	m.chosen = pid
	return tea.Quit
}

func (m *pickModel) View() tea.View {
	c := m.Canvas(m.width, m.height)
	body, footer := c.Rows(0, max(c.H-1, 1)), c.Rows(max(c.H-1, 1), 1)
	m.list.Draw(body, m.Keys.Key(keys.Open))
	if m.help != nil {
		help.Draw(body, m.help, "Keys", m.Keys.Groups(keys.Picker))
	}
	switch {
	case m.refusal != nil:
		drawMessage(footer, body, canvas.In(themes.Error, m.refusal.Error()))
	case m.prompt != nil:
		m.prompt.Draw(footer, "name, command, user or pid")
	default:
		help.Footer(footer, m.Keys, keys.Picker, []keys.Hint{{Action: keys.Open, Text: "attach"}, {Action: keys.Search, Text: "search"}})
	}
	return m.show(c)
}
