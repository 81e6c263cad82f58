package ui

import (
	"slices"

	tea "charm.land/bubbletea/v2"

	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/prompt"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

const (
	searchPrefix  = "/"
	commandPrefix = ":"
)

func (m *model) say(text string) { m.message = canvas.Plain(text) }

// key gives a key to whatever is on top: a question, the prompt, a dialog, or the tab.
func (m *model) key(key tea.KeyPressMsg) tea.Cmd {
	if key.Code == tea.KeyF3 { // a report of the cursor's position reads the same
		return nil
	}
	m.message = nil
	name := key.String()
	action := m.Keys.Action(name, m.scope())
	if action == "" && m.Keys.Action(name, m.tab.scope|keys.InLive) == keys.Save { // a recording is saved already
		action = keys.Export
	}
	switch {
	case m.asking:
		return m.answer(name)
	case m.prompt != nil:
		return m.edit(name, key.Text)
	case name == "ctrl+c" || action == keys.Suspend:
	case m.help != nil:
		if !m.help.Do(action) {
			m.help = nil
		}
		return nil
	case m.choices != nil:
		// The list opens over tabs in which Enter has no meaning.
		return m.choose(m.Keys.Action(name, keys.Flame))
	}
	return m.do(action)
}

func (m *model) edit(name, text string) tea.Cmd {
	p := m.prompt
	switch {
	case name == "enter":
		m.prompt = nil
		if p.Prefix == commandPrefix {
			return m.execute(p.Text())
		}
	case name == "esc" || name == "ctrl+c" || name == "backspace" && p.Text() == "":
		m.prompt = nil
		if p.Prefix == searchPrefix {
			m.request.Search = search.Pattern{}
		}
	default:
		p.Key(name, text)
		m.typed()
	}
	return nil
}

func (m *model) typed() {
	if m.prompt.Prefix == searchPrefix {
		m.request.Search = search.Compile(m.prompt.Text())
	}
}

func (m *model) choose(action keys.Action) tea.Cmd {
	if m.choices.Table.Do(action) {
		return nil
	}
	chosen := m.choices.Chosen()
	m.choices = nil
	switch {
	case action != keys.Open:
	case chosen.Another:
		m.result.PickAnother = true
		return m.leave()
	default:
		m.request.Filter = chosen.Filter
	}
	return nil
}

func (m *model) do(action keys.Action) tea.Cmd {
	switch {
	case action == "":
	case m.log.Full() && m.log.Page.Do(action):
	case m.log.Full() && action == keys.Back:
		m.log.Shrink()
	case action == keys.Open && m.tab.scope == keys.Launches && m.tab.loaded && m.launches.OpensWarps():
		fn, _ := m.selection()
		return m.openWarps(fn.Name)
	case m.doSource(action):
	case m.tab.loaded && m.tab.Do(action):
		m.touched = true
		return m.takeSequel()
	case action == keys.Diff && m.config.Baseline != nil:
		if m.request.Against == "" {
			m.request.Against = m.config.Baseline.Name
		} else {
			m.request.Against = ""
		}
	case m.request.Time.Untimed && new(m.request.Time).Do(action):
		m.say("This file does not say when its samples were taken.")
	case m.request.Time.Do(action):
		m.timeMoved()
	case m.doTabs(action), m.doShape(action), m.doScreen(action):
	case action == keys.Copy:
		if fn, ok := m.selection(); ok {
			m.say("Copied the name, if this terminal allows OSC 52.")
			return tea.SetClipboard(fn.Name)
		}
	default:
		return m.doSession(action)
	}
	return nil
}

// timeMoved takes in a live session's new events, so that the scrubber reaches to the present.
func (m *model) timeMoved() {
	t := &m.request.Time
	m.refresh = m.refresh || t.Live
	if t.Mark.From != 0 && t.Mark.To == 0 {
		m.say("The mark starts at " + t.Clock(t.Mark.From) + ". Move, or let time run, then press " + m.Keys.Key(keys.Mark) + " again.")
	}
}

func (m *model) selection() (query.Function, bool) {
	if !m.tab.loaded {
		return query.Function{}, false
	}
	return m.tab.Selection()
}

func (m *model) doTabs(action keys.Action) bool {
	i := slices.IndexFunc(m.tabs, func(t *tab) bool { return t.show == action })
	switch current := slices.Index(m.tabs, m.tab); action {
	case keys.NextTab:
		i = (current + 1) % len(m.tabs)
	case keys.PrevTab:
		i = (current + len(m.tabs) - 1) % len(m.tabs)
	case keys.Open: // what a table does not open itself, the graph shows
		fn, ok := m.selection()
		if !ok {
			return true
		}
		if fn.Kind == recorder.FrameGPU {
			m.request.Weight = query.GPU
		}
		i, m.touched = 0, true
	}
	if i >= 0 {
		m.switchTo(m.tabs[i])
	}
	return i >= 0
}

func (m *model) switchTo(next *tab) {
	m.closeSource()
	if m.log.Full() {
		m.log.Shrink()
	}
	if fn, ok := m.selection(); ok && m.touched {
		m.carried = &fn
	} else if m.touched && m.tab.scope == keys.Flame {
		m.carried = nil
	}
	if m.carried != nil && next != m.tab {
		next.Select(*m.carried)
	}
	m.tab, m.touched = next, false
}

func (m *model) doShape(action keys.Action) bool {
	r := &m.request
	switch action {
	case keys.Weight:
		r.Weight, _ = view.NextWeight(r.Weight, m.snap.Overview)
	case keys.Idle:
		r.ShowIdle = !r.ShowIdle
	case keys.Invert:
		r.Options.Invert = !r.Options.Invert
	case keys.Recursion:
		r.Options.FoldRecursion = !r.Options.FoldRecursion
	case keys.Interpreter:
		r.Options.Interpreter = !r.Options.Interpreter
	case keys.Lines:
		r.Options.Lines = !r.Options.Lines
	case keys.Hide:
		if fn, ok := m.selection(); ok {
			m.hide(fn.Name)
		}
	case keys.Unhide:
		r.Options.Hide = nil
	case keys.FindSelected:
		if fn, ok := m.selection(); ok {
			r.Search = search.Exactly(fn.Name)
		}
	case keys.Filter:
		r.Usage = true
	case keys.Back:
		m.back()
	default:
		return false
	}
	return true
}

func (m *model) hide(name string) {
	if hidden := m.request.Options.Hide; !slices.Contains(hidden, name) {
		m.request.Options.Hide = append(slices.Clip(hidden), name)
	}
	m.message = canvas.Plain("Hidden: its time goes to its callers. ").Add(themes.Accent, m.Keys.Key(keys.Unhide)).Add(themes.Text, " shows it again.")
}

// back undoes, after the tab's own steps, the search, the diff, the mark and then the filter.
func (m *model) back() {
	switch r := &m.request; {
	case r.Search.Text != "":
		r.Search = search.Pattern{}
	case r.Time.Unmark():
	default:
		r.Filter = query.Filter{}
	}
}

func (m *model) doScreen(action keys.Action) bool {
	switch action {
	case keys.Search:
		m.prompt = &prompt.Prompt{Prefix: searchPrefix}
		m.typed()
	case keys.Command:
		m.prompt = &prompt.Prompt{Prefix: commandPrefix}
	case keys.Export:
		m.prompt = &prompt.Prompt{Prefix: commandPrefix}
		m.prompt.Insert("export ")
	case keys.Help:
		m.help = &table.Page{}
	case keys.FoldHeader:
		m.flipFold = !m.flipFold
	case keys.Log:
		m.log.Cycle()
	case keys.Mouse:
		if m.Mouse = !m.Mouse; m.Mouse {
			m.say("Mouse on.")
		} else {
			m.say("Mouse off: the terminal can select text.")
		}
	default:
		return false
	}
	return true
}
