package ui

import (
	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/ui/internal/causal"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/label"
)

// experiment starts or stops the experiments. Elsewhere than on their tab, the selection becomes the progress point or,
// while they run, another region.
func (m *model) experiment() tea.Cmd {
	running := m.experimenting()
	if m.tab.scope == keys.Causal && running {
		return m.send(command.StopExperiments{})
	} else if m.tab.scope == keys.Causal {
		return m.send(command.StartExperiments{})
	}
	fn, _ := m.selection()
	name, ok := causal.Spell(fn)
	if !ok {
		m.fail(fault.New("Select a native or Python function, or a GPU kernel.", "experiments need the target's own code"))
		return nil
	}
	m.doTabs(keys.ShowCausal)
	if running {
		return m.send(command.StartExperiments{Region: name})
	}
	return m.send(command.StartExperiments{Progress: name})
}

func (m *model) experimenting() bool {
	for _, p := range m.snap.Overview.Probes {
		if p.Name == recorder.CausalProbe {
			return p.State != recorder.ProbeOff && p.State != recorder.ProbeUnavailable
		}
	}
	return false
}

func (m *model) runProgress(point string) (tea.Cmd, error) {
	return m.runExperiments(command.StartExperiments{Progress: point})
}

func (m *model) runRegion(region string) (tea.Cmd, error) {
	return m.runExperiments(command.StartExperiments{Region: region})
}

func (m *model) runExperiments(c command.StartExperiments) (tea.Cmd, error) {
	if c == (command.StartExperiments{}) {
		return nil, errUsage
	}
	m.doTabs(keys.ShowCausal)
	return m.send(c), nil
}

func (m *model) sayExperimenting(c command.StartExperiments) {
	switch {
	case c.Progress != "":
		m.say("Counting " + label.Fit(c.Progress, 32) + ". Experiments slow the target; " + m.Keys.Key(keys.Experiment) + " stops them.")
	case c.Region != "":
		m.say("Trying " + label.Fit(c.Region, 48) + " too.")
	}
}
