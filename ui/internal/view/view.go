// Package view says what a tab is, and holds the wording and colours that tabs share.
package view

import (
	"fmt"
	"math"
	"path"
	"strconv"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/search"
)

// A View is a tab. Actions and clicks apply to what it drew last.
type View interface {
	// Load hands over a snapshot that was asked for this tab. No other method but Select is called before it.
	Load(*data.Snapshot)
	// Draw draws the tab. The search may be newer than the snapshot's.
	Draw(c canvas.Canvas, pattern search.Pattern)
	// Summary is the end of the line of tabs, and Detail the line above the footer.
	Summary() string
	Detail(width int) canvas.Line
	Hints() []keys.Hint

	// Do reports whether the action had any meaning.
	Do(keys.Action) bool
	// Click takes a position on the screen, and reports whether it selected something that can be opened.
	Click(x, y int) bool
	Scroll(rows int)

	Selection() (query.Function, bool)
	// Select moves to a function with the next snapshot.
	Select(query.Function)
}

// KindRole returns the role that colours a kind of frame.
func KindRole(kind recorder.FrameKind) themes.Role {
	switch kind {
	case recorder.FrameNative:
		return themes.FrameNative
	case recorder.FramePython:
		return themes.FramePython
	case recorder.FrameKernel:
		return themes.FrameKernel
	case recorder.FrameGPU:
		return themes.FrameGPU
	}
	return themes.FrameOther
}

// KindName names a kind of frame.
func KindName(kind recorder.FrameKind) string {
	switch kind {
	case recorder.FrameNative:
		return "native"
	case recorder.FramePython:
		return "Python"
	case recorder.FrameKernel:
		return "OS kernel"
	case recorder.FrameGPU:
		return "GPU"
	}
	return ""
}

// Where gives a place in short: "loader.py:88", or else the name of the module.
func Where(p query.Place) string {
	switch {
	case p.File != "" && p.Line > 0:
		return path.Base(p.File) + ":" + strconv.Itoa(p.Line)
	case p.File != "":
		return path.Base(p.File)
	case p.Module != "":
		return path.Base(p.Module)
	}
	return ""
}

// Estimate puts the mark of an estimate before a figure.
func Estimate(estimated bool, figure string) string {
	if estimated {
		return "~" + figure
	}
	return figure
}

// weights gives the total and self weight of a function, in a long or a short form.
func weights(p *query.Profile, total, self int64, long bool) canvas.Line {
	var line canvas.Line
	for i, weight := range []int64{total, self} {
		line = line.Add(themes.Dim, []string{"total ", "   self "}[i]).Add(themes.Text, format.Percent(weight, p.Total))
		if long {
			line = line.Add(themes.Dim, " ("+Amount(p, weight)+")")
		}
	}
	return line
}

// Change gives a difference of shares in percentage points, with its sign, and the role that colours it.
func Change(change float64) (string, themes.Role) {
	switch {
	case math.Abs(change) < 0.0005:
		return "~0", themes.Dim
	case change > 0:
		return fmt.Sprintf("%+.1f", 100*change), themes.Warn
	}
	return fmt.Sprintf("%+.1f", 100*change), themes.Accent
}

// Shape lists the options that change a profile's stacks.
func Shape(s *data.Snapshot) canvas.Line {
	var parts []canvas.Line
	add := func(on bool, text string) {
		if on {
			parts = append(parts, canvas.In(themes.Warn, text))
		}
	}
	o := s.Options
	add(o.Invert && s.Tab == keys.Flame, "inverted")
	add(o.FoldRecursion, "recursion folded")
	add(o.Interpreter, "interpreter shown")
	add(o.Lines, "by line")
	add(len(o.Hide) > 0, strconv.Itoa(len(o.Hide))+" hidden")
	add(s.Profile.Waits.IdleThreads > 0 && !s.ShowIdle, format.Plural(int64(s.Profile.Waits.IdleThreads), "idle thread")+" hidden")
	add(s.Against != "", "diff against "+s.Against)
	add(!s.Time.Baseline.IsZero(), "diff against "+s.Time.Spell(s.Time.Baseline))
	return canvas.Join(", ", parts...)
}

// Message draws a few sentences in the middle of a panel that has nothing else to show.
func Message(c canvas.Canvas, text string) {
	lines := canvas.Wrap(text, min(c.W, max(c.W-4, 16), 100))
	widest := 0
	for _, line := range lines {
		widest = max(widest, canvas.Width(line))
	}
	for i, line := range lines {
		c.Line(max(c.W-widest, 0)/2, max(c.H-len(lines), 0)/3+i, canvas.Plain(line))
	}
}

// ProbeRole returns the role that colours the state of a probe.
func ProbeRole(state recorder.ProbeState) themes.Role {
	switch state {
	case recorder.ProbeOK:
		return themes.OK
	case recorder.ProbeDegraded:
		return themes.Warn
	case recorder.ProbeUnavailable:
		return themes.Error
	}
	return themes.Dim
}

// TimeHint offers to time a function, or to stop.
func TimeHint(s *data.Snapshot, fn query.Function) []keys.Hint {
	if fn.Kind != recorder.FrameNative || fn.Name == "" || s.Overview.Blind(recorder.FunctionProbe) {
		return nil
	}
	if _, on := s.Overview.Timing(fn.Name); on {
		return []keys.Hint{{Action: keys.TimeFunction, Text: "stop timing"}}
	}
	return []keys.Hint{{Action: keys.TimeFunction, Text: "time it"}}
}

// Arrow marks the column by which a table is sorted.
func Arrow(ascending bool) string {
	if ascending {
		return "▲"
	}
	return "▼"
}

// Heading returns the title of a section of a page.
func Heading(title string) canvas.Line { return canvas.Line{}.Strong(themes.Accent, title) }

// ProcessName names a process, with its rank if it has one.
func ProcessName(p query.Process) string {
	if p.Rank == recorder.NoRank {
		return p.Name
	}
	return p.Name + ", rank " + strconv.Itoa(p.Rank)
}
