package ui

import (
	"xtop/recorder/query"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/source"
)

// doSource opens the selected function's source, and while that is open takes the keys that would act on the tab
// behind it.
func (m *model) doSource(action keys.Action) bool {
	if m.source == nil {
		if fn, ok := m.selection(); ok && action == keys.Source {
			m.source, m.request.Source = &source.View{}, fn
		} else if action == keys.Source {
			m.say("Select a function first.")
		}
		return action == keys.Source
	}
	switch action {
	case keys.Source, keys.Back:
		m.closeSource()
	case keys.Open, keys.Reset, keys.Search, keys.FindSelected, keys.Hide, keys.Invert, keys.Chains, keys.Sort, keys.Lines:
	default:
		return m.source.Do(action)
	}
	return true
}

func (m *model) closeSource() { m.source, m.request.Source = nil, query.Function{} }

// hasLine reports whether the selection is known to have a place in a source file.
func (m *model) hasLine() bool {
	placed, ok := m.tab.View.(interface{ Place() query.Place })
	_, selected := m.selection()
	return ok && selected && placed.Place().Line > 0
}
