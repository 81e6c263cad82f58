package ui

import (
	tea "charm.land/bubbletea/v2"

	"xtop/ui/internal/keys"
	"xtop/ui/internal/lanes"
)

// newLanes makes the Timeline tab, which leads to the others.
func (m *model) newLanes() *lanes.View {
	return &lanes.View{
		Request: &m.request,
		Flame: func() {
			m.touched, m.carried = false, nil
			m.doTabs(keys.ShowFlame)
		},
		Warps: func(kernel string) { m.sequel = m.openWarps(kernel) },
	}
}

// takeSequel returns the command that a tab's last action has left to run, if any.
func (m *model) takeSequel() (cmd tea.Cmd) {
	cmd, m.sequel = m.sequel, nil
	return cmd
}

// zoomAt zooms time with the wheel: on the Timeline tab, about the pointer.
func (m *model) zoomAt(x int, action keys.Action) {
	if m.tab.scope == keys.Timeline && m.tab.loaded {
		if m.lanes.Aim(x); m.lanes.Do(action) {
			return
		}
	}
	m.request.Time.Do(action)
}
