// Package calls is the table of timed operations: functions, system calls and the other waits, each with its
// percentiles and the stacks of its slowest cases. It also shows what a user's eBPF program put out.
package calls

import (
	"slices"
	"strings"

	"xtop/internal/format"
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

// A View is the Calls tab.
type View struct {
	// TimeKey is the key that starts timing a function, or empty in replay.
	TimeKey string

	snap     *data.Snapshot
	rows     []row
	list     table.List[row]
	selected key // zero until the user moves: the cursor then keeps to the first row
	order    int // an index into orders
	expanded map[key]bool
	slow     int // which of the opened row's slowest cases is shown
}

var _ view.View = (*View)(nil)

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) {
	v.snap = s
	v.arrange()
}

func (v *View) current() (row, bool) {
	if v.list.Opened != nil {
		return *v.list.Opened, true
	}
	if len(v.rows) == 0 {
		return row{}, false
	}
	return v.rows[min(v.list.Table.Cursor, len(v.rows)-1)], true
}

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	r, ok := v.current()
	switch {
	case v.list.Opened != nil && r.isOutput():
		v.list.Page.Draw(c, v.output(r))
	case v.list.Opened != nil:
		v.list.Page.Draw(c, v.story(r, c.W))
	case !ok && v.snap.Search.Active():
		view.Message(c, "No row matches the search.")
	case !ok:
		view.Message(c, v.whyEmpty())
	default:
		if c.H >= 22 {
			lower := c.Rows(c.H-9, c.H)
			v.drawPreview(lower, r)
			c = c.Rows(0, c.H-lower.H)
		}
		table.Draw(&v.list.Table, c, v.columns(c.W), v.rows)
	}
}

func (v *View) whyEmpty() string {
	o := v.snap.Overview
	how := "No function was timed: xtop record --func NAME times one."
	if i := slices.IndexFunc(o.Probes, func(p recorder.ProbeStatus) bool { return p.Name == recorder.FunctionProbe }); i >= 0 && o.Blind(recorder.FunctionProbe) {
		how = strings.TrimSpace("Functions cannot be timed: " + strings.TrimSuffix(o.Probes[i].Cause, ".") + ". " + o.Probes[i].Remedy)
	} else if v.TimeKey != "" {
		how = "No function is timed. Select one in Flame or Top and press " + v.TimeKey + ", or type :time NAME."
	} else if len(o.Timings) > 0 {
		how = "No calls of the timed functions in this range."
	}
	return how + " " + v.snap.Why
}

func (v *View) drawPreview(c canvas.Canvas, r row) {
	title := canvas.Line{}.Strong(themes.Text, label.Fit(r.CallRow.Name, c.W/2)).Add(themes.Dim, " "+r.group())
	var lines []canvas.Line
	if r.isOutput() {
		c.Rule(0, title, nil)
		if lines = v.output(r); r.part == printed {
			lines = lines[max(len(lines)-c.H+1, 0):]
		}
	} else {
		c.Rule(0, title, counts(r))
		lines = append(v.remarks(r, c.W), chart(r, c.W, c.H-3-len(v.remarks(r, c.W)))...)
	}
	for y, line := range lines[:min(len(lines), c.H-1)] {
		c.Line(0, y+1, line)
	}
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool {
	if v.list.Opened != nil {
		return v.doOpened(action)
	}
	r, ok := v.current()
	switch {
	case action == keys.Sort:
		v.order = (v.order + 1) % len(orders)
	case ok && (action == keys.Right || action == keys.Left):
		v.selected = key{Operation: recorder.Operation{Kind: r.key.Kind, Name: r.key.Name}}
		if v.expanded == nil {
			v.expanded = map[key]bool{}
		}
		if v.expanded[v.selected] = action == keys.Right; action == keys.Right || r.isOutput() {
			v.selected = r.key
		}
	case ok && action == keys.Open:
		v.list.Open(r)
		v.selected = r.key
		v.slow = max(slices.IndexFunc(r.Slowest, func(c query.SlowCall) bool { return len(c.Callers) > 0 }), 0)
		if r.part == printed {
			v.list.Page.ShowEnd(len(v.snap.Calls.Output.Lines) + 1)
		}
	case v.list.Table.Do(action):
		v.moved()
		return true
	default:
		return false
	}
	v.arrange()
	return true
}

func (v *View) doOpened(action keys.Action) bool {
	cases := max(len(v.list.Opened.Slowest), 1)
	switch action {
	case keys.Back:
		v.list.Opened = nil
	case keys.Right, keys.NextMatch:
		v.slow = (v.slow + 1) % cases
	case keys.Left, keys.PrevMatch:
		v.slow = (v.slow + cases - 1) % cases
	default:
		return v.list.Page.Do(action)
	}
	return true
}

func (v *View) moved() {
	if r, ok := v.current(); ok {
		v.selected = r.key
	}
}

func (v *View) sortBy(title string) {
	if i := slices.IndexFunc(orders, func(o order) bool { return o.title == title }); i >= 0 {
		v.order = i
		v.arrange()
	}
}

// Click implements view.View.
func (v *View) Click(x, y int) bool { return v.list.Click(x, y, v.sortBy, v.moved) }

// Scroll implements view.View.
func (v *View) Scroll(rows int) { v.list.Scroll(rows, v.moved) }

// Selection implements view.View. What is not a function counts as the kernel's.
func (v *View) Selection() (query.Function, bool) {
	r, ok := v.current()
	if !ok || r.isOutput() {
		return query.Function{}, false
	}
	fn := query.Function{Kind: recorder.FrameKernel, Name: r.CallRow.Name}
	if r.CallRow.Kind == recorder.CallFunction {
		fn.Kind = recorder.FrameNative
	}
	return fn, true
}

// Select implements view.View.
func (v *View) Select(fn query.Function) {
	if fn.Kind == recorder.FrameNative && fn.Name != v.selected.Name {
		v.selected, v.list.Opened = key{Operation: recorder.Operation{Name: fn.Name}}, nil
	}
}

// Summary implements view.View.
func (v *View) Summary() string {
	if len(v.snap.Filter.TIDs) > 0 {
		return v.snap.Time.Describe() + ", counts by process"
	}
	return v.snap.Time.Describe()
}

// Detail implements view.View.
func (v *View) Detail(width int) canvas.Line {
	r, ok := v.current()
	if !ok {
		return nil
	}
	if t, ok := v.timing(r); ok && t.Cause != "" {
		return canvas.In(view.ProbeRole(t.State), t.Cause)
	}
	if len(r.Slowest) == 0 {
		return nil
	}
	slow := r.Slowest[0]
	prefix, rest := "slowest ", ": "+format.Duration(slow.Duration)+" "+v.where(slow)
	if slow.Duration == 0 {
		prefix, rest = "latest ", ": "+v.where(slow)
	}
	name := label.Fit(slow.Name, max(width-len(prefix)-canvas.Width(rest), 12))
	return canvas.In(themes.Dim, prefix).Strong(themes.Text, name).Add(themes.Text, rest)
}

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	r, ok := v.current()
	switch {
	case !ok:
		return []keys.Hint{{Action: keys.ShowProbes, Text: "probes"}}
	case v.list.Opened != nil && r.isOutput():
		return []keys.Hint{{Action: keys.Back, Text: "back"}, {Action: keys.Down, Text: "scroll"}}
	case v.list.Opened != nil:
		return []keys.Hint{{Action: keys.Back, Text: "back"}, {Action: keys.Right, Text: "next case"}, {Action: keys.Open, Text: "show in graph"}}
	case r.isOutput():
		return []keys.Hint{{Action: keys.Open, Text: "open"}, {Action: keys.Search, Text: "search"}}
	}
	hints := []keys.Hint{{Action: keys.Open, Text: "slowest stacks"}}
	if len(r.Details) > 0 && !v.expanded[r.key] {
		hints = append(hints, keys.Hint{Action: keys.Right, Text: "details"})
	}
	fn, _ := v.Selection()
	return append(append(hints, view.TimeHint(v.snap, fn)...), keys.Hint{Action: keys.Sort, Text: "sort"}, keys.Hint{Action: keys.Search, Text: "search"})
}
