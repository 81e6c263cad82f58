package ui

import (
	"cmp"
	"reflect"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui/internal/calls"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/causal"
	"xtop/ui/internal/data"
	"xtop/ui/internal/flame"
	"xtop/ui/internal/heat"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/lanes"
	"xtop/ui/internal/launches"
	"xtop/ui/internal/link"
	"xtop/ui/internal/logpane"
	"xtop/ui/internal/prompt"
	"xtop/ui/internal/scope"
	"xtop/ui/internal/settings"
	"xtop/ui/internal/source"
	"xtop/ui/internal/status"
	"xtop/ui/internal/table"
	"xtop/ui/internal/timeline"
	"xtop/ui/internal/top"
	"xtop/ui/internal/view"
	"xtop/ui/internal/warps"
)

const (
	frameInterval = 500 * time.Millisecond
	// Until a new session has a sample, and for at most eagerFor, it is polled at eagerInterval.
	eagerInterval = 40 * time.Millisecond
	eagerFor      = 5 * time.Second
	// restFactor keeps the time spent on queries to a small share of a core, however large the profile.
	restFactor = 5
)

type tab struct {
	view.View
	scope  keys.Scope
	show   keys.Action
	title  string
	loaded bool
	x0, x1 int // where its title was drawn
}

// model is the session's screen. Keys change request, and sync fetches a snapshot whenever it differs from the last
// one sent, so no key has to know which queries it affects.
type model struct {
	terminal
	config Config
	result Result

	request data.Request
	sent    data.Request
	snap    *data.Snapshot // the last, of whichever tab
	loader  data.Loader
	loading bool
	refresh bool // the next load takes in new events
	ticking bool
	tickAt  time.Time
	link    link.Monitor

	// queries and commands each run one at a time, and not after closed.
	queries, commands sync.Mutex
	closed            bool
	pending           int // commands under way
	quitting          bool

	tabs       []*tab
	tab        *tab
	top        *top.View
	heat       heat.View
	launches   *launches.View
	warps      *warps.View
	warpsAsked time.Time
	lanes      *lanes.View
	sequel     tea.Cmd
	carried    *query.Function // the selection, which follows from tab to tab
	touched    bool            // the user has moved in this tab

	prompt   *prompt.Prompt
	help     *table.Page
	choices  *scope.List
	source   *source.View // in the place of the tab, unless nil
	asking   bool         // whether to leave the command running
	log      logpane.Pane
	message  canvas.Line // replaces the footer until the next key
	flipFold bool        // the header is the opposite of what the size suggests

	// drawn is the last view, until something changes: Bubble Tea asks for one after every message, also its own.
	drawn *tea.View

	tabLine, scrubber, logArea canvas.Canvas
	dragFrom                   int // a column of the scrubber, or -1
}

func newModel(config Config, s *settings.Settings) *model {
	m := &model{terminal: newTerminal(s), config: config, top: &top.View{}, dragFrom: -1}
	m.loader.Session, m.loader.Log = config.Session, config.Log
	m.loader.SourceDir = config.SourceDir
	timed, predicted := &calls.View{}, &causal.View{}
	if config.Control != nil {
		timed.TimeKey, predicted.Key = m.Keys.Key(keys.TimeFunction), m.Keys.Key(keys.Experiment)
	}
	m.launches, m.warps = &launches.View{Samples: config.Control != nil}, &warps.View{}
	m.lanes = m.newLanes()
	m.tabs = []*tab{
		{View: &flame.View{}, scope: keys.Flame, show: keys.ShowFlame, title: "Flame"},
		{View: m.top, scope: keys.Top, show: keys.ShowTop, title: "Top"},
		{View: m.launches, scope: keys.Launches, show: keys.ShowLaunches, title: "Launches"},
		{View: m.warps, scope: keys.Warps, show: keys.ShowWarps, title: "Warps"},
		{View: predicted, scope: keys.Causal, show: keys.ShowCausal, title: "Causal"},
		{View: &status.View{}, scope: keys.Probes, show: keys.ShowProbes, title: "Probes"},
		{View: m.lanes, scope: keys.Timeline, show: keys.ShowTimeline, title: "Timeline"},
		{View: timed, scope: keys.Calls, show: keys.ShowCalls, title: "Calls"},
	}
	m.tab = m.tabs[0]

	o, f := config.Session.Overview(), config.Filter
	m.request = data.Request{Time: timeline.New(data.Bounds(o), o.Live), Filter: timeline.Range{}.Of(f), GPUs: config.GPUs}
	if f.From != 0 || f.To != 0 {
		m.request.Time.Select(cmp.Or(f.From, o.Start), cmp.Or(f.To, o.End))
	}
	m.request.Time.Untimed, m.request.Weight = o.Import.Untimed, config.Weight
	if m.loader.Other = config.Baseline; config.Baseline != nil {
		m.request.Against = config.Baseline.Name
	}
	if !o.Live && o.Samples == 0 && o.Launches > 0 {
		m.request.Weight = query.GPU
	}
	m.snap = &data.Snapshot{Request: m.request, Overview: o}
	m.refresh = o.Live
	return m
}

// close waits for the query and the command that may be running, and lets no other start.
func (m *model) close() {
	m.queries.Lock()
	defer m.queries.Unlock()
	m.commands.Lock()
	defer m.commands.Unlock()
	m.closed = true
}

type tick struct{}

func (m *model) Init() tea.Cmd { return tea.RequestBackgroundColor }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	m.observe(msg)
	var cmd tea.Cmd
	changed, slow := true, m.link.Slow()
	switch msg := msg.(type) {
	case *data.Snapshot:
		m.take(msg)
	case tick:
		cmd, changed = m.tick(), false
	case tea.CursorPositionMsg:
		m.link.Answered()
		changed = false
	case done:
		cmd = m.finish(msg)
	case exported:
		cmd = m.finishExport(msg)
	case tea.ResumeMsg:
		cmd = m.resume()
	case tea.KeyPressMsg:
		cmd = m.key(msg)
	case tea.PasteMsg:
		if m.prompt != nil {
			m.prompt.Insert(msg.Content)
			m.typed()
		}
	case tea.MouseMsg:
		cmd = m.mouse(msg)
	case tea.WindowSizeMsg, tea.BackgroundColorMsg:
	default:
		changed = false
	}
	if changed || slow != m.link.Slow() {
		m.drawn = nil
	}
	return m, tea.Batch(cmd, m.sync())
}

// sync starts the load that is due, or else the timer of the next frame. A paused screen has neither.
func (m *model) sync() tea.Cmd {
	m.request.Tab, m.request.Width = m.tab.scope, m.width
	m.top.Ask(&m.request)
	m.warps.Ask(&m.request)
	switch {
	case m.loading || m.width == 0:
		return nil
	case m.refresh || !reflect.DeepEqual(m.request, m.sent):
		request, refresh := m.request, m.refresh
		m.sent, m.refresh, m.loading = request, false, true
		return func() tea.Msg {
			m.queries.Lock()
			defer m.queries.Unlock()
			if m.closed {
				return nil
			}
			return m.loader.Load(request, refresh)
		}
	case m.request.Time.Playing && !m.ticking:
		m.ticking, m.tickAt = true, m.now()
		return m.after(m.interval(), tick{})
	}
	return nil
}

func (m *model) eager() bool {
	o := m.snap.Overview
	return o.Live && o.Samples == 0 && o.Duration() < eagerFor || m.awaitsWarps()
}

func (m *model) interval() time.Duration {
	switch {
	case m.eager():
		return eagerInterval
	case m.link.Slow():
		return max(4*frameInterval, restFactor*m.snap.Took)
	}
	return max(frameInterval, restFactor*m.snap.Took)
}

func (m *model) tick() tea.Cmd {
	m.ticking = false
	if !m.request.Time.Playing {
		return nil
	}
	draw, ask := true, false
	if !m.eager() {
		draw, ask = m.link.Frame(m.now())
	}
	if draw {
		m.request.Time.Advance(m.now().Sub(m.tickAt))
		m.refresh = m.request.Time.Live
	}
	if ask {
		return tea.RequestCursorPosition
	}
	return nil
}

func (m *model) take(s *data.Snapshot) {
	m.loading, m.snap = false, s
	m.request.Time.Extend(s.Time.Session)
	m.sent.Time = s.Time
	for _, t := range m.tabs {
		if t.scope == s.Tab {
			if s.ShowsHeat() {
				t.View = &m.heat
			} else if s.Tab == keys.Top {
				t.View = m.top
			}
			t.Load(s)
			t.loaded = true
		}
	}
	if m.source != nil && s.Source == m.request.Source {
		m.source.Load(s)
	}
	if s.Usage && m.request.Usage {
		m.choices = scope.New(s, m.config.Control != nil && !m.config.Started)
		m.request.Usage, m.sent.Usage = false, false
	}
}

// scope returns the view and the kind of session that keys apply to.
func (m *model) scope() keys.Scope {
	s := m.tab.scope | keys.InReplay
	if m.config.Control != nil {
		s = m.tab.scope | keys.InLive
	}
	if m.config.Log != nil {
		s |= keys.InRun
	}
	return s
}

// rootExit returns the end of the process that xtop was pointed at, or nil.
func (m *model) rootExit() *recorder.Exit {
	for _, p := range m.snap.Overview.Processes {
		if p.PID == m.snap.Overview.PID {
			return p.Exit
		}
	}
	return nil
}
