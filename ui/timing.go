package ui

import (
	"path"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/label"
)

// timeSelection starts timing the selected function, or stops.
func (m *model) timeSelection() tea.Cmd {
	fn, ok := m.selection()
	if !ok {
		m.say("Select a function to time.")
		return nil
	}
	if _, on := m.snap.Overview.Timing(fn.Name); on && fn.Kind == recorder.FrameNative {
		return m.send(command.StopTiming{Name: fn.Name})
	}
	var place query.Place
	if placed, ok := m.tab.View.(interface{ Place() query.Place }); ok {
		place = placed.Place()
	}
	if err := whyNotTimed(fn, place, m.tab.scope == keys.Calls); err != nil {
		m.fail(err)
		return nil
	}
	return m.startTiming(command.TimeFunction{Library: place.Module, Name: fn.Name})
}

func whyNotTimed(fn query.Function, place query.Place, inCalls bool) error {
	name := label.Fit(fn.Name, 40)
	switch {
	case fn.Kind == recorder.FramePython:
		return fault.New("Time a native function that it calls.", "%s is Python, which has no machine code of its own to hook", name)
	case fn.Kind == recorder.FrameKernel && inCalls:
		return fault.New("--probes chooses those.", "%s is timed by its probe, and is not a function of the target", name)
	case fn.Kind == recorder.FrameKernel:
		return fault.New("The Calls tab has the system calls.", "%s is in the OS kernel, and only the target's own code is hooked", name)
	case fn.Kind == recorder.FrameGPU:
		return fault.New("The Launches tab times it.", "%s runs on the GPU", name)
	case fn.Kind != recorder.FrameNative:
		return fault.New("Select a native frame.", "%s is not a function", name)
	case place.Inlined:
		return fault.New("Time its caller.", "%s is inlined here, so it has no entry or return to hook", name)
	}
	return nil
}

func (m *model) startTiming(c command.TimeFunction) tea.Cmd {
	m.say("Hooking " + label.Fit(c.Name, 60) + "…")
	return m.send(c)
}

// runTime takes what --func takes.
func (m *model) runTime(argument string) (tea.Cmd, error) {
	var c command.TimeFunction
	if c.Library, c.Name = format.SplitFunction(argument); c.Name == "" {
		return nil, errUsage
	}
	if _, on := m.snap.Overview.Timing(c.Name); on {
		return m.send(command.StopTiming{Name: c.Name}), nil
	}
	return m.startTiming(c), nil
}

func (m *model) sayTiming(c command.TimeFunction) {
	name := label.Fit(c.Name, 32)
	if c.Library != "" && m.width >= 100 {
		name += " in " + path.Base(c.Library)
	}
	m.say("Timing " + name + ". " + m.Keys.Key(keys.ShowCalls) + " shows it, " + m.Keys.Key(keys.TimeFunction) + " stops.")
}
