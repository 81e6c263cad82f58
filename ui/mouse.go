package ui

import (
	tea "charm.land/bubbletea/v2"

	"xtop/ui/internal/keys"
)

func (m *model) mouse(msg tea.MouseMsg) tea.Cmd {
	at := msg.Mouse()
	switch msg.(type) {
	case tea.MouseWheelMsg:
		m.scroll(at)
	case tea.MouseClickMsg:
		if at.Button == tea.MouseLeft && !m.asking {
			m.message = nil
			return m.click(at)
		}
	case tea.MouseMotionMsg:
		m.drag(at.X)
	case tea.MouseReleaseMsg:
		m.drag(at.X)
		m.dragFrom = -1
	}
	return nil
}

func (m *model) scroll(at tea.Mouse) {
	rows := wheel(at)
	_, _, overLog := m.logArea.Local(at.X, at.Y)
	switch {
	case rows == 0:
	case m.help != nil:
		m.help.Move(rows)
	case m.choices != nil:
		m.choices.Table.Move(rows)
	case at.Mod.Contains(tea.ModCtrl) && rows < 0:
		m.zoomAt(at.X, keys.Narrow)
	case at.Mod.Contains(tea.ModCtrl):
		m.zoomAt(at.X, keys.Widen)
	case overLog:
		m.log.Page.Move(rows)
	case m.source != nil:
		m.source.Scroll(rows)
	case m.tab.loaded:
		m.tab.Scroll(rows)
	}
}

func (m *model) click(at tea.Mouse) tea.Cmd {
	double := m.isDouble(at)
	_, _, onTabs := m.tabLine.Local(at.X, at.Y)
	_, _, onScrubber := m.scrubber.Local(at.X, at.Y)
	switch {
	case m.help != nil:
		m.help = nil
	case m.choices != nil:
		if !m.choices.Table.Click(at.X, at.Y) {
			m.choices = nil
		} else if double {
			return m.choose(keys.Open)
		}
	case onTabs:
		for _, t := range m.tabs {
			if at.X >= t.x0 && at.X < t.x1 {
				m.switchTo(t)
			}
		}
	case onScrubber:
		m.dragFrom = at.X
		m.request.Time.Goto(m.request.Time.Axis(m.width).Time(at.X + 1))
	case m.source != nil:
		m.source.Click(at.X, at.Y)
	case m.tab.loaded && !m.log.Full() && m.tab.Click(at.X, at.Y):
		if m.touched = true; double {
			return m.do(keys.Open)
		}
	}
	return nil
}

// drag marks the columns of the scrubber between the press and x.
func (m *model) drag(x int) {
	if m.dragFrom >= 0 && x != m.dragFrom {
		axis := m.request.Time.Axis(m.width)
		m.request.Time.Select(axis.Time(min(x, m.dragFrom)), axis.Time(max(x, m.dragFrom)+1))
	}
}
