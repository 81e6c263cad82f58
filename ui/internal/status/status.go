// Package status is the Probes tab: what is being collected, what is not and why, and what the GPUs' meters read.
package status

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

const (
	maxNotices = 50
	// twoColumns is the width from which the GPUs stand beside the rest.
	twoColumns = 150
	gpuWidth   = 88
)

// A View is the Probes tab.
type View struct {
	snap *data.Snapshot
	page table.Page
}

var _ view.View = (*View)(nil)

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) { v.snap = s }

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	if c.W < twoColumns || len(v.snap.Meters.Full) == 0 {
		v.page.Draw(c, append(v.status(c.W), gpus(v.snap, c.W)...))
		return
	}
	width := c.W - gpuWidth - 3
	lines, right := v.status(width), gpus(v.snap, gpuWidth)
	for i, line := range right {
		if i == len(lines) {
			lines = append(lines, nil)
		}
		lines[i] = append(lines[i].Pad(width+3), line...)
	}
	v.page.Draw(c, lines)
}

// A page gathers lines, wrapping text under its label.
type page struct {
	lines []canvas.Line
	width int
}

func (p *page) section(title string) {
	if len(p.lines) > 0 {
		p.lines = append(p.lines, nil)
	}
	p.lines = append(p.lines, view.Heading(title))
}

func (p *page) entry(head canvas.Line, role themes.Role, text string) {
	head = append(canvas.Plain("  "), head...)
	for _, part := range canvas.Wrap(text, max(p.width-head.Width(), 10)) {
		p.lines = append(p.lines, slices.Clip(head).Add(role, part))
		head = canvas.Line{}.Pad(head.Width())
	}
}

func (v *View) status(width int) []canvas.Line {
	p, o := &page{width: width}, v.snap.Overview
	p.section("Probes")
	if len(o.Probes) == 0 {
		p.entry(nil, themes.Dim, "None has reported.")
	}
	nameWidth := 8
	for _, probe := range o.Probes {
		nameWidth = max(nameWidth, min(len(probe.Name), 12)+1)
	}
	for _, probe := range o.Probes {
		head := append(canvas.Line{}.Strong(themes.Text, canvas.Cut(probe.Name, 12)).Pad(nameWidth), canvas.In(view.ProbeRole(probe.State), string(probe.State)).Pad(13)...)
		p.entry(head, themes.Text, probe.Detail)
		if probe.Cause != "" {
			p.entry(canvas.In(themes.Dim, "  why   "), themes.Text, probe.Cause)
		}
		if probe.Remedy != "" {
			p.entry(canvas.In(themes.Dim, "  next  "), themes.Warn, probe.Remedy)
		}
	}

	p.section("Lost events")
	if len(o.Losses) == 0 {
		p.entry(nil, themes.Dim, "None.")
	}
	for _, loss := range o.Losses {
		p.entry(number(themes.Error, loss.Count), themes.Text, fmt.Sprintf("%s: %s (last at %s)", loss.Probe, loss.Reason, v.snap.Time.Clock(loss.Time)))
	}

	v.stacks(p)
	if len(o.Notices) > 0 {
		p.section("Notices")
	}
	for _, notice := range slices.Backward(o.Notices[max(len(o.Notices)-maxNotices, 0):]) {
		p.entry(canvas.In(themes.Dim, v.snap.Time.Clock(notice.Time)+"  "), themes.Text, notice.Probe+": "+notice.Text)
	}
	if older := len(o.Notices) - maxNotices; older > 0 {
		p.entry(nil, themes.Dim, "and "+format.Count(int64(older))+" older")
	}
	v.session(p)
	return append(p.lines, nil)
}

func number(role themes.Role, n int64) canvas.Line {
	return canvas.In(role, format.Count(n)).PadLeft(9).Add(themes.Text, "  ")
}

func (v *View) stacks(p *page) {
	profile := v.snap.Profile
	p.section("CPU stacks")
	if profile.Samples == 0 {
		p.entry(nil, themes.Dim, "None in this range.")
		return
	}
	share := func(n int64) string { return " (" + format.Percent(n, profile.Samples) + ")" }
	p.entry(number(themes.OK, profile.Complete), themes.Text, "reach the root"+share(profile.Complete))
	for _, cut := range slices.Sorted(maps.Keys(profile.Cuts)) {
		if n := profile.Cuts[cut]; cut != recorder.Complete && n > 0 {
			p.entry(number(themes.Warn, n), themes.Text, "cut: "+cut.String()+share(n))
		}
	}
}

func (v *View) session(p *page) {
	o := v.snap.Overview
	fact := func(name string, role themes.Role, text string) {
		p.entry(canvas.In(themes.Dim, name).Pad(10), role, text)
	}
	p.section("Session")
	if !o.Live {
		var names []string
		for _, file := range o.Paths {
			names = append(names, path.Base(file))
		}
		fact("file", themes.Text, strings.Join(names, ", "))
	}
	began := format.Unknown
	if !o.Wall.IsZero() {
		began = o.Wall.UTC().Format("2006-01-02 15:04:05 MST")
	}
	fact("began", themes.Text, strings.TrimSuffix(began+" on "+cmp.Or(strings.Join(o.Hosts, ", "), o.Host), " on "))
	fact("holds", themes.Text, fmt.Sprintf("%s, %s, %s", format.Plural(o.Samples, "sample"), format.Plural(o.Launches, "launch record"),
		format.Plural(int64(len(o.Processes)), "process")))
	fact("xtop", themes.Text, view.OwnCPU(v.snap)+" CPU, "+view.Current(v.snap.Meters.Host, recorder.SelfRSS)+" RSS")
	if o.Trimmed {
		fact("partial", themes.Warn, "It starts after the session did: it was begun on the screen, or --max-size dropped the oldest part.")
	}
	if o.Truncated {
		fact("cut", themes.Warn, "The recording ends early at "+format.Clock(o.Duration())+".")
	}
	if o.Damaged {
		fact("damaged", themes.Error, "Part of it failed its checksum and is left out.")
	}
	if o.WriteError != nil {
		cause, remedy := fault.Split(o.WriteError)
		fact("stopped", themes.Error, strings.TrimSpace(cause+". "+remedy))
	}
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool { return v.page.Do(action) }

// Click implements view.View.
func (v *View) Click(int, int) bool { return false }

// Scroll implements view.View.
func (v *View) Scroll(rows int) { v.page.Move(rows) }

// Selection implements view.View.
func (v *View) Selection() (query.Function, bool) { return query.Function{}, false }

// Select implements view.View.
func (v *View) Select(query.Function) {}

// Summary implements view.View.
func (v *View) Summary() string { return v.snap.Time.Describe() }

// Detail gives the first remedy, so that it shows however far the page has scrolled.
func (v *View) Detail(int) canvas.Line {
	for _, probe := range v.snap.Overview.Probes {
		if probe.Remedy != "" && (probe.State == recorder.ProbeUnavailable || probe.State == recorder.ProbeDegraded) {
			return canvas.In(view.ProbeRole(probe.State), probe.Name+" "+string(probe.State)).Add(themes.Text, "   "+probe.Remedy)
		}
	}
	return nil
}

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	return []keys.Hint{{Action: keys.Down, Text: "scroll"}, {Action: keys.GPUDetail, Text: "GPU detail"}}
}
