// Package causal is the tab that ranks regions by what making them faster would gain.
package causal

import (
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/internal/gain"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/label"
	"xtop/ui/internal/search"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// A View is the Causal tab.
type View struct {
	// Key starts and stops experiments. It is empty in replay.
	Key string

	snap     *data.Snapshot
	rows     []query.CausalRegion
	table    table.Table
	selected string // empty until the user moves: the cursor then keeps to the first row
	opened   bool   // the curve has the whole panel
}

var _ view.View = (*View)(nil)

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) {
	v.snap = s
	v.rows = slices.DeleteFunc(slices.Clone(s.Causal.Regions), func(r query.CausalRegion) bool { return !s.Search.Keeps(r.Name) })
	v.table.Cursor = max(0, slices.IndexFunc(v.rows, func(r query.CausalRegion) bool { return r.Name == v.selected }))
}

func (v *View) current() (query.CausalRegion, bool) {
	if len(v.rows) == 0 {
		return query.CausalRegion{}, false
	}
	return v.rows[min(v.table.Cursor, len(v.rows)-1)], true
}

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	const besideFrom, belowFrom, plotWidth, plotHeight = 120, 22, 46, 13
	notes := v.notes(c.W)
	notes = notes[:min(len(notes), c.H/3)]
	for y, line := range notes {
		c.Line(0, y, line)
	}
	c = c.Rows(len(notes), c.H-len(notes))
	r, ok := v.current()
	switch {
	case !ok && len(v.snap.Causal.Regions) > 0:
		view.Message(c, "No region matches the search.")
		return
	case !ok:
		v.drawEmpty(c)
		return
	case v.opened:
		drawCurve(c, r)
		return
	case c.W >= besideFrom:
		drawCurve(c.Sub(c.W-plotWidth, 0, plotWidth, min(c.H, plotHeight+4)), r)
		c = c.Sub(0, 0, c.W-plotWidth-2, c.H)
	case c.H >= belowFrom:
		drawCurve(c.Rows(c.H-plotHeight, plotHeight), r)
		c = c.Rows(0, c.H-plotHeight)
	}
	table.Draw(&v.table, c, v.columns(), v.rows)
}

// notes are the reasons to doubt the table, or to expect no more of it.
func (v *View) notes(width int) (lines []canvas.Line) {
	study := v.snap.Causal.Study
	texts := slices.Clone(study.Warnings)
	if study.Remedy != "" && len(v.snap.Causal.Regions) > 0 {
		texts = append(texts, study.Note+". "+study.Remedy)
	}
	for _, text := range texts {
		for _, line := range canvas.Wrap("! "+text+".", width) {
			lines = append(lines, canvas.In(themes.Warn, line))
		}
	}
	return lines
}

func (v *View) drawEmpty(c canvas.Canvas) {
	study := v.snap.Causal.Study
	switch {
	case study.Time == 0 && v.Key != "":
		view.Message(c, "Causal profiling needs a unit of work to count. Select a function in Flame or Top and press "+v.Key+
			", or type :progress POINT. Here, "+v.Key+" suggests some. Experiments slow the target while they run.")
	case study.Running && study.Remedy == "":
		view.Message(c, "Surveying the job for regions to try…")
	case len(study.Suggestions) == 0:
		view.Message(c, v.snap.Causal.WhyEmpty())
	default:
		text := v.snap.Causal.WhyEmpty()
		if study.Progress == "" {
			text = "Choose a unit of work with :progress POINT."
		}
		lines := append(canvas.Wrap(text, c.W-2), "", "Likely progress points:")
		for y, line := range append(lines, study.Suggestions...) {
			c.Line(1+2*min(1, y/len(lines)), 1+y, canvas.Plain(line))
		}
	}
}

func verdictRole(p query.Prediction) themes.Role {
	switch gain.Verdict(p.Verdict) {
	case gain.Helps:
		return themes.OK
	case gain.Contention:
		return themes.Warn
	}
	return themes.Dim
}

func (v *View) columns() []table.Column[query.CausalRegion] {
	study, measure, verdictWidth := v.snap.Causal.Study, "THROUGHPUT", len(gain.Unclear)
	if study.Latency {
		measure = "LATENCY SAVED"
	}
	for _, r := range v.rows {
		verdictWidth = max(verdictWidth, len(r.Headline.Verdict))
	}
	known := func(text func(query.Prediction) canvas.Line) func(query.CausalRegion, int) canvas.Line {
		return func(r query.CausalRegion, _ int) canvas.Line {
			if !r.Headline.Known {
				return nil
			}
			return text(r.Headline)
		}
	}
	return []table.Column[query.CausalRegion]{
		{Title: "IF " + strconv.Itoa(study.Headline) + "% SHORTER", Width: 16, Grow: true, Left: true,
			Cell: func(r query.CausalRegion, width int) canvas.Line { return canvas.Plain(label.Fit(r.Name, width)) }},
		{Title: measure, Width: len(measure), Cell: known(func(p query.Prediction) canvas.Line { return canvas.In(verdictRole(p), format.Gain(p.Gain)) })},
		{Title: "95% INTERVAL", Width: 12, Drop: 1,
			Cell: known(func(p query.Prediction) canvas.Line { return canvas.Plain(format.GainInterval(p.Low, p.High)) })},
		{Title: "RUNS", Width: 5, Drop: 3,
			Cell: func(r query.CausalRegion, _ int) canvas.Line {
				return canvas.Plain(format.Count(int64(r.Headline.Experiments)))
			}},
		{Title: "VERDICT", Width: verdictWidth, Left: true, Drop: 2,
			Cell: func(r query.CausalRegion, _ int) canvas.Line {
				return canvas.In(verdictRole(r.Headline), r.Headline.Verdict)
			}},
	}
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool {
	switch _, ok := v.current(); {
	case action == keys.Open && ok && !v.opened, action == keys.Back && v.opened:
		v.opened = !v.opened
	case v.table.Do(action):
		v.moved()
	default:
		return false
	}
	return true
}

func (v *View) moved() {
	if r, ok := v.current(); ok {
		v.selected = r.Name
	}
}

// Click implements view.View.
func (v *View) Click(x, y int) bool {
	if v.opened || !v.table.Click(x, y) {
		return false
	}
	v.moved()
	return true
}

// Scroll implements view.View.
func (v *View) Scroll(rows int) {
	v.table.Move(rows)
	v.moved()
}

var prefixes = map[recorder.FrameKind]string{recorder.FramePython: "py:", recorder.FrameGPU: "gpu:"}

// Spell returns the name of a function as a progress point or a region, if it can be one.
func Spell(fn query.Function) (string, bool) {
	prefix, special := prefixes[fn.Kind]
	return prefix + fn.Name, fn.Name != "" && (special || fn.Kind == recorder.FrameNative)
}

func functionOf(region string) query.Function {
	region = strings.TrimPrefix(region, "self:")
	for kind, prefix := range prefixes {
		if name, ok := strings.CutPrefix(region, prefix); ok {
			return query.Function{Kind: kind, Name: name}
		}
	}
	return query.Function{Name: region}
}

// Selection implements view.View.
func (v *View) Selection() (query.Function, bool) {
	r, ok := v.current()
	return functionOf(r.Name), ok
}

// Select implements view.View.
func (v *View) Select(fn query.Function) {
	if v.snap == nil {
		return
	}
	for _, r := range v.snap.Causal.Regions {
		if other := functionOf(r.Name); other.Kind == fn.Kind && other.Name == fn.Name {
			v.selected = r.Name
		}
	}
}

// Summary implements view.View.
func (v *View) Summary() string {
	c := v.snap.Causal
	if c.Study.Progress == "" {
		return ""
	}
	return "progress: " + canvas.Cut(c.Study.Progress, 24) + ", " + format.Plural(int64(c.Experiments), "experiment")
}

// Detail implements view.View.
func (v *View) Detail(width int) canvas.Line {
	r, ok := v.current()
	if !ok {
		return nil
	}
	rest := canvas.In(themes.Warn, r.Note)
	if r.Note == "" {
		var points []canvas.Line
		for _, p := range r.Curve {
			if p.Known {
				points = append(points, canvas.In(themes.Dim, strconv.Itoa(p.Speedup)+"% shorter: ").Add(themes.Text, format.Gain(p.Gain)))
			}
		}
		rest = canvas.Join("   ", points...)
	}
	return canvas.Join("   ", canvas.Line{}.Strong(themes.Text, label.Fit(r.Name, max(width-rest.Width()-3, width/5))), rest)
}

// Hints implements view.View.
func (v *View) Hints() (hints []keys.Hint) {
	if v.opened {
		hints = append(hints, keys.Hint{Action: keys.Back, Text: "back"})
	} else if len(v.rows) > 0 {
		hints = append(hints, keys.Hint{Action: keys.Open, Text: "curve"})
	}
	switch study := v.snap.Causal.Study; {
	case v.Key == "":
	case study.Running:
		hints = append(hints, keys.Hint{Action: keys.Experiment, Text: "stop experiments"})
	case study.Progress == "":
		hints = append(hints, keys.Hint{Action: keys.Experiment, Text: "suggest points"})
	default:
		hints = append(hints, keys.Hint{Action: keys.Experiment, Text: "go on"})
	}
	return hints
}
