package ui

import (
	tea "charm.land/bubbletea/v2"

	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/ui/internal/keys"
)

// openWarps goes from a kernel in Launches to its timeline, and has it sampled if it is not yet.
func (m *model) openWarps(kernel string) tea.Cmd {
	m.doTabs(keys.ShowWarps)
	m.warps.Open(kernel)
	m.warpsAsked = m.now()
	status, on := m.snap.Overview.WarpStatus(kernel)
	if m.config.Control == nil || on && status.State != recorder.ProbeUnavailable {
		return nil
	}
	return m.send(command.SampleWarps{Kernel: kernel})
}

// toggleWarps stops sampling the selected kernel, or starts again.
func (m *model) toggleWarps() tea.Cmd {
	fn, ok := m.selection()
	if !ok {
		m.say("Select a kernel, here or in Launches.")
		return nil
	}
	status, on := m.snap.Overview.WarpStatus(fn.Name)
	return m.send(command.SampleWarps{Kernel: fn.Name, Stop: on && status.State != recorder.ProbeUnavailable})
}

// awaitsWarps reports whether the screen should look often, since a timeline was asked for a moment ago.
func (m *model) awaitsWarps() bool {
	return m.tab.scope == keys.Warps && m.snap.Overview.Live && m.now().Sub(m.warpsAsked) < eagerFor && m.warps.Awaits()
}
