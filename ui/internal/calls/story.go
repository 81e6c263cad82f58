package calls

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/view"
)

func counts(r row) canvas.Line {
	noun := "case"
	if r.key.Kind == recorder.CallFunction || r.key.Kind == recorder.CallSystem {
		noun = "call"
	}
	var parts []string
	if r.Count > 0 || r.Bytes == 0 {
		parts = append(parts, view.Estimate(r.Estimated, format.Plural(r.Count, noun)))
	}
	if r.Sampled {
		parts = append(parts, format.Count(r.Time.Records)+" timed")
	}
	if r.Unreturned > 0 {
		parts = append(parts, format.Count(r.Unreturned)+" more never returned")
	}
	if r.Bytes > 0 {
		parts = append(parts, view.Estimate(r.Estimated, format.Bytes(r.Bytes)))
	}
	return canvas.In(themes.Dim, strings.Join(parts, ", "))
}

// remarks are a row's errors, and why its function is not timed in full.
func (v *View) remarks(r row, width int) (lines []canvas.Line) {
	if t, ok := v.timing(r); ok && t.Cause != "" {
		for _, text := range canvas.Wrap(t.Cause, width-2) {
			lines = append(lines, canvas.In(view.ProbeRole(t.State), "  "+text))
		}
	}
	if r.Failed > 0 {
		line := canvas.In(themes.Dim, "  failed")
		for _, e := range r.Errors {
			line = line.Add(themes.Warn, "  "+format.Errno(e.Errno)).Add(themes.Text, " "+format.Count(e.Count))
		}
		lines = append(lines, line)
	}
	return lines
}

// chart draws a row's histogram over the decades that it spans, in height lines and two more for the axis.
func chart(r row, width, height int) []canvas.Line {
	t := r.Time
	if !t.Known() || height < 1 {
		return nil
	}
	const margin, label = 2, 7
	decadeOf := func(d time.Duration) int { return int(math.Log10(float64(max(d, 1)))) }
	first, decades := decadeOf(t.Min), decadeOf(t.Max)-decadeOf(t.Min)+1
	perDecade := min((width-margin-label)/decades, 40)
	if perDecade < 1 {
		return nil
	}
	tick := func(decade int) time.Duration { return time.Duration(math.Pow10(first + decade)) }
	weights := spread(t, tick(0), decades, perDecade)
	peak := canvas.Peak(weights, 1e-9)
	var lines []canvas.Line
	for y := height - 1; y >= 0; y-- {
		levels := make([]float64, len(weights))
		for x, weight := range weights {
			levels[x] = max(weight/peak*float64(height)-float64(y), 0)
		}
		bars := canvas.Spark(role(r), levels, 1)
		for x := range bars {
			if levels[x] == 0 {
				bars[x].Text = " "
			}
		}
		lines = append(lines, append(canvas.Line{}.Pad(margin), bars...))
	}
	var axis canvas.Line
	for decade := range decades + 1 {
		if x := margin + decade*perDecade; axis.Width() <= x {
			axis = axis.Pad(x).Add(themes.Rule, "▏").Add(themes.Dim, strings.NewReplacer(".0", "", " ", "").Replace(format.Duration(tick(decade))))
		}
	}
	figures := canvas.Line{}.Pad(margin)
	for i, d := range []time.Duration{t.Min, t.P50, t.P90, t.P99, t.Max} {
		figures = figures.Add(themes.Dim, []string{"min ", "p50 ", "p90 ", "p99 ", "max "}[i]).Add(themes.Text, format.Duration(d)+"   ")
	}
	return append(lines, axis, figures)
}

// spread shares each bucket among the cells that it covers. Cells about as wide as buckets would show as a comb if
// each bucket went to one.
func spread(t query.Distribution, from time.Duration, decades, perDecade int) []float64 {
	weights := make([]float64, decades*perDecade)
	position := func(a, b time.Duration) float64 {
		return min(max(math.Log10(max(float64(a+b)/2, 1)/float64(from))*float64(perDecade), 0), float64(len(weights)))
	}
	for middle, weight := range t.Cells() {
		bucket := recorder.Bucket(middle)
		lo, hi := position(recorder.BucketMiddle(max(bucket-1, 0)), middle), position(middle, recorder.BucketMiddle(bucket+1))
		lo = min(lo, hi-0.01)
		for x := max(int(lo), 0); float64(x) < hi; x++ {
			weights[x] += weight * (min(hi, float64(x+1)) - max(lo, float64(x))) / (hi - lo)
		}
	}
	return weights
}

// story tells all that is known of a row: its slowest cases, the stack of one, and the spread of all.
func (v *View) story(r row, width int) []canvas.Line {
	var lines []canvas.Line
	for _, text := range canvas.Wrap(canvas.Cut(strings.TrimSpace(r.CallRow.Name+" "+r.CallRow.Detail), 3*width), width) {
		lines = append(lines, canvas.Line{}.Strong(themes.Text, text))
	}
	lines = append(lines, canvas.Join(", ", canvas.In(themes.Dim, r.group()), counts(r)))
	lines = append(append(lines, v.remarks(r, width)...), nil)
	lines = append(lines, v.slowest(r, width)...)
	if all := chart(r, width, 4); all != nil {
		lines = append(append(lines, nil, view.Heading("All of them")), all...)
	}
	return lines
}

func (v *View) slowest(r row, width int) []canvas.Line {
	if len(r.Slowest) == 0 {
		return []canvas.Line{view.Heading("The slowest"), canvas.Plain("  None was noted in this range. Widen the range.")}
	}
	const shown = 5
	from := max(min(v.slow-shown/2, len(r.Slowest)-shown), 0)
	title, timed := "The slowest", r.Slowest[0].Duration > 0
	if !timed {
		title = "The latest"
	}
	lines := []canvas.Line{view.Heading(title).Add(themes.Dim, fmt.Sprintf("  %d of %d", v.slow+1, len(r.Slowest)))}
	for i := from; i < min(from+shown, len(r.Slowest)); i++ {
		c, took := r.Slowest[i], canvas.Plain(format.Duration(r.Slowest[i].Duration)).PadLeft(8)
		if !timed {
			took = nil
		}
		line := append(canvas.Plain("  "), took...).Add(themes.Dim, "  "+v.where(c))
		if i == v.slow {
			line = canvas.Line{}.Strong(themes.Accent, "> "+took.String()).Add(themes.Text, "  "+v.where(c))
		}
		if c.Detail != r.CallRow.Detail {
			line = line.Add(themes.Dim, "  "+c.Detail)
		}
		lines = append(lines, line)
	}
	lines = append(lines, nil, view.Heading("Its stack").Add(themes.Dim, "  innermost first"))
	if callers := r.Slowest[v.slow].Callers; len(callers) > 0 {
		return append(lines, view.Callers(callers, width)...)
	}
	return append(lines, canvas.Plain("  It has none: stacks are taken for as many slow cases as the budget allows."))
}

func (v *View) where(c query.SlowCall) string {
	text := fmt.Sprintf("at %s, pid %d", v.snap.Time.Clock(c.Time), c.PID)
	if c.TID != 0 && c.TID != c.PID {
		text += fmt.Sprintf(", thread %d", c.TID)
	}
	threads := v.snap.Overview.Threads
	if i := slices.IndexFunc(threads, func(t query.Thread) bool { return t.Host == c.Host && t.PID == c.PID && t.TID == c.TID }); i >= 0 {
		text += " " + threads[i].Name
	}
	if c.Errno != 0 {
		text += ", " + format.Errno(c.Errno)
	}
	if c.Note != "" {
		text += ", " + c.Note
	}
	return text
}

// output lists a program's lines and records, or the entries of one of its maps.
func (v *View) output(r row) (lines []canvas.Line) {
	out := v.snap.Calls.Output
	if r.part == reading {
		for _, m := range out.Maps {
			if m.Name != r.key.Name {
				continue
			}
			lines = append(lines, canvas.In(themes.Dim, "  "+m.Name+" as read at "+v.snap.Time.Clock(m.Time)))
			const most = 2000
			for _, entry := range m.Entries[:min(len(m.Entries), most)] {
				lines = append(lines, canvas.Plain("  "+format.Entry([]byte(entry))))
			}
			if len(m.Entries) > most {
				lines = append(lines, canvas.In(themes.Dim, "  … xtop report --view output has the rest"))
			}
		}
		return lines
	}
	if out.Earlier > 0 {
		lines = append(lines, canvas.In(themes.Dim, "  … "+format.Plural(out.Earlier, "earlier line")+": narrow the range to see them"))
	}
	for _, o := range out.Lines {
		line := canvas.In(themes.Dim, "  "+v.snap.Time.Clock(o.Time)+"  ")
		if o.Kind == recorder.OutputRecord {
			lines = append(lines, line.Add(themes.Accent, o.Source+" ").Add(themes.Text, format.Value([]byte(o.Text))))
		} else {
			lines = append(lines, line.Add(themes.Text, o.Text))
		}
	}
	return lines
}
