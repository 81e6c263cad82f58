package launches

import (
	"fmt"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/view"
)

const (
	nameWidth   = 24
	figureWidth = 9
)

func (p phase) title() canvas.Line {
	indent := "  "
	if p.part {
		indent = "    "
	}
	return canvas.Plain(indent+p.name).Add(themes.Dim, " "+p.meaning).Pad(nameWidth)
}

// breakdown returns a line for each phase of a row: its percentiles and, where there is room, its histogram.
func breakdown(r row, width int) []canvas.Line {
	picks := []func(query.Distribution) time.Duration{
		func(d query.Distribution) time.Duration { return d.Min }, p50,
		func(d query.Distribution) time.Duration { return d.P90 }, p99,
		func(d query.Distribution) time.Duration { return d.Max },
	}
	head := canvas.Line{}.Pad(nameWidth)
	for _, title := range []string{"MIN", "p50", "p90", "p99", "MAX"} {
		head = append(head, canvas.Line{}.Strong(themes.Dim, title).PadLeft(figureWidth)...)
	}
	const gap = "    "
	perDecade := min((width-head.Width()-len(gap)-3)/6, 12)
	if perDecade >= 6 {
		head = head.Add(themes.Text, gap)
		for _, tick := range []string{"1µs", "10µs", "100µs", "1ms", "10ms", "100ms"} {
			head = append(head, canvas.In(themes.Rule, "▏").Add(themes.Dim, tick).Pad(perDecade)...)
		}
		head = head.Add(themes.Rule, "▏").Add(themes.Dim, "1s")
	}
	lines := []canvas.Line{head}
	for _, p := range phases {
		line := p.title()
		for _, pick := range picks {
			line = append(line, figure(r, p.in(r), pick).PadLeft(figureWidth)...)
		}
		if perDecade >= 6 {
			line = append(line.Add(themes.Text, gap), histogram(p, r, 6*perDecade)...)
		}
		lines = append(lines, line)
	}
	return lines
}

// story tells all that is known of a row, of its slowest launch, and of who made it.
func (v *View) story(r row, width int) []canvas.Line {
	var lines []canvas.Line
	name := canvas.Wrap(canvas.Cut(r.Name, 3*width), width)
	for _, text := range name {
		lines = append(lines, canvas.Line{}.Strong(themes.Text, text))
	}
	lines = append(lines, canvas.Join(", ", canvas.In(themes.Dim, r.Kind.String()), counts(r)), nil)
	if slow := r.Slowest; slow != nil {
		lines = append(append(lines, phasesOf(v.snap, "The slowest", slow, width)...), nil)
		lines = append(append(lines, callers(slow, width)...), nil)
	}
	return append(append(lines, view.Heading("All of them")), breakdown(r, width)...)
}

// Tell is the story of one launch, for other tabs.
func Tell(snap *data.Snapshot, launch *query.SlowLaunch, width int) (lines []canvas.Line) {
	for _, text := range canvas.Wrap(canvas.Cut(launch.Name, 3*width), width) {
		lines = append(lines, canvas.Line{}.Strong(themes.Text, text))
	}
	if launch.Bytes > 0 {
		lines = append(lines, canvas.In(themes.Dim, format.Bytes(int64(launch.Bytes))))
	}
	lines = append(append(lines, nil), phasesOf(snap, "This launch", launch, width)...)
	return append(append(lines, nil), callers(launch, width)...)
}

func phasesOf(snap *data.Snapshot, title string, slow *query.SlowLaunch, width int) []canvas.Line {
	where := fmt.Sprintf("  at %s, pid %d", snap.Time.Clock(slow.At()), slow.PID)
	if slow.TID != 0 {
		where += fmt.Sprintf(", thread %d", slow.TID)
	}
	for _, device := range snap.Overview.GPUs {
		if device.UUID == slow.GPU {
			where += fmt.Sprintf(", GPU%d", device.Index)
		}
	}
	if slow.Kind != recorder.LaunchSync {
		where += fmt.Sprintf(", stream %d", slow.Stream)
	}
	if slow.InGraph {
		where += ", in a graph"
	}
	var whole time.Duration
	for _, p := range phases {
		if d, known := p.of(&slow.Launch); known {
			whole = max(whole, d)
		}
	}
	lines := []canvas.Line{view.Heading(title).Add(themes.Dim, where)}
	for _, p := range phases {
		if d, known := p.of(&slow.Launch); known {
			line := append(p.title(), canvas.Plain(format.Duration(d)).PadLeft(figureWidth)...).Add(themes.Text, "  ")
			lines = append(lines, append(line, canvas.Bar(p.role, float64(d)/float64(max(whole, 1)), min(max(width-line.Width(), 0), 36))...))
		}
	}
	return lines
}

// callers lists the call path from the launch call outwards.
func callers(slow *query.SlowLaunch, width int) []canvas.Line {
	head := view.Heading("Launched by").Add(themes.Dim, "  innermost first")
	if len(slow.Callers) == 0 {
		return []canvas.Line{view.Heading("Launched by"), canvas.Plain("  No launch of it in this range carries a stack. Widen the range.")}
	}
	if !slow.OwnStack {
		head = head.Add(themes.Warn, "; from the slowest launch that has a stack")
	}
	return append([]canvas.Line{head}, view.Callers(slow.Callers, width)...)
}
