// Package launches is the table of GPU work: for each kernel, copy and wait, where its time goes between the call
// and the end of its run.
package launches

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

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

type row = *query.LaunchRow

// A View is the Launches tab.
type View struct {
	// Samples says that the session can be asked for a kernel's warps.
	Samples bool

	snap     *data.Snapshot
	rows     []row // those that the search keeps, in order
	list     table.List[query.LaunchRow]
	selected string              // empty until the user moves: the cursor then keeps to the first row
	kind     recorder.LaunchKind // of the selected row
	order    int                 // an index into orders
	turn     int                 // how far the histogram column has been turned from the wait
}

var _ view.View = (*View)(nil)

// Load implements view.View.
func (v *View) Load(s *data.Snapshot) {
	v.snap, v.rows = s, slices.Clone(s.LaunchRows)
	v.sort()
}

func (v *View) sort() {
	slices.SortStableFunc(v.rows, orders[v.order].compare)
	i := slices.IndexFunc(v.rows, func(r row) bool { return r.Name == v.selected && r.Kind == v.kind })
	if i < 0 {
		i = slices.IndexFunc(v.rows, func(r row) bool { return r.Name == v.selected })
	}
	if i >= 0 {
		v.list.Table.Cursor = i
	}
}

func (v *View) current() row {
	if v.list.Opened != nil {
		return v.list.Opened
	}
	if len(v.rows) == 0 {
		return nil
	}
	return v.rows[min(v.list.Table.Cursor, len(v.rows)-1)]
}

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, _ search.Pattern) {
	switch {
	case v.list.Opened != nil:
		v.list.Page.Draw(c, v.story(v.list.Opened, c.W))
	case len(v.snap.Launches.Rows) == 0:
		view.Message(c, v.snap.Why)
	case len(v.rows) == 0:
		view.Message(c, fmt.Sprintf("None of the %s matches the search.", format.Plural(int64(len(v.snap.Launches.Rows)), "row")))
	default:
		if c.H >= 8 {
			c.Line(0, 0, v.totals(c.W))
			c = c.Rows(1, c.H)
		}
		if c.H >= 22 {
			lines := breakdown(v.current(), c.W)
			lower := c.Rows(c.H-len(lines)-1, c.H)
			lower.Rule(0, canvas.Line{}.Strong(themes.Text, label.Fit(v.current().Name, c.W/2)), counts(v.current()))
			for y, line := range lines {
				lower.Line(0, y+1, line)
			}
			c = c.Rows(0, c.H-lower.H)
		}
		table.Draw(&v.list.Table, c, v.columns(c.W), v.rows)
	}
}

// totals says how much work there was, and how much of it was measured.
func (v *View) totals(width int) canvas.Line {
	all := v.snap.Launches
	line := canvas.Line{}.Strong(themes.Text, view.Estimate(!all.CountExact, format.Plural(all.Count, "launch")))
	if all.Timed > 0 {
		line = line.Add(themes.Dim, ", ").Add(themes.Text, view.Estimate(all.Estimated, format.Duration(all.RunTotal))).Add(themes.Dim, " on the GPU")
	}
	var untimed int64
	for _, r := range all.Rows {
		untimed += r.Untimed
	}
	if all.Count > 0 {
		line = line.Add(themes.Dim, ", ").Add(themes.Text, all.TimedShare()).Add(themes.Dim, " timed")
	}
	if untimed > 0 {
		line = line.Add(themes.Dim, ", ").Add(themes.Warn, format.Count(untimed)+" untimed")
	}
	if !all.Estimated {
		return line
	}
	return canvas.Fitting(width, canvas.Join("   ", line, canvas.In(themes.Warn, "~ estimated from the launches that were timed")),
		canvas.Join("   ", line, canvas.In(themes.Warn, "~ estimate")))
}

func counts(r row) canvas.Line {
	parts := []string{view.Estimate(!r.CountExact, format.Plural(r.Count, "call"))}
	if r.Kind != recorder.LaunchSync {
		parts = append(parts, format.Count(r.Timed)+" timed")
	}
	if r.Untimed > 0 {
		parts = append(parts, format.Count(r.Untimed)+" untimed")
	}
	if r.Bytes > 0 {
		parts = append(parts, view.Estimate(r.Estimated, format.Bytes(r.Bytes)))
	}
	if r.Bytes > 0 && r.Run.Total > 0 && r.Untimed == 0 {
		parts[len(parts)-1] += " at " + format.Bytes(int64(float64(r.Bytes)/r.Run.Total.Seconds())) + "/s"
	}
	return canvas.In(themes.Dim, strings.Join(parts, ", "))
}

// Do implements view.View.
func (v *View) Do(action keys.Action) bool {
	if v.list.Opened != nil {
		if action == keys.Back {
			v.list.Opened = nil
			return true
		}
		return v.list.Page.Do(action)
	}
	switch {
	case action == keys.Sort:
		v.order = (v.order + 1) % len(orders)
		v.sort()
	case action == keys.Right:
		v.turn++
	case action == keys.Left:
		v.turn += len(phases) - 1
	case (action == keys.Open || action == keys.Callers) && v.current() != nil:
		v.list.Open(*v.current())
		v.moved()
	case v.list.Table.Do(action):
		v.moved()
	default:
		return false
	}
	return true
}

// OpensWarps reports whether the selected row leads to the Warps tab, and not to who launched it.
func (v *View) OpensWarps() bool {
	r := v.current()
	if r == nil || v.list.Opened != nil || r.Kind != recorder.LaunchKernel {
		return false
	}
	_, sampled := v.snap.Overview.WarpStatus(r.Name)
	return sampled || v.Samples && !v.snap.Ended()
}

func (v *View) moved() {
	if r := v.current(); r != nil {
		v.selected, v.kind = r.Name, r.Kind
	}
}

func (v *View) sortBy(title string) {
	if i := slices.IndexFunc(orders, func(o order) bool { return o.title == title }); i >= 0 {
		v.order = i
		v.sort()
	}
}

// Click implements view.View.
func (v *View) Click(x, y int) bool { return v.list.Click(x, y, v.sortBy, v.moved) }

// Scroll implements view.View.
func (v *View) Scroll(rows int) { v.list.Scroll(rows, v.moved) }

// Selection implements view.View.
func (v *View) Selection() (query.Function, bool) {
	switch r := v.current(); {
	case r == nil:
		return query.Function{}, false
	case r.Kind == recorder.LaunchSync || r.Kind == recorder.LaunchGraph: // named after their calls
		return query.Function{Kind: recorder.FrameNative, Name: r.Name}, true
	default:
		return query.Function{Kind: recorder.FrameGPU, Name: r.Name}, true
	}
}

// Select implements view.View.
func (v *View) Select(fn query.Function) {
	if fn.Kind == recorder.FrameGPU && fn.Name != v.selected {
		v.selected, v.list.Opened = fn.Name, nil
	}
}

// Summary implements view.View.
func (v *View) Summary() string {
	summary := v.snap.Time.Describe()
	if slack := v.snap.Overview.ClockSlack; slack > 0 {
		summary += ", clocks ±" + format.Duration(slack)
	}
	return summary
}

// Detail implements view.View.
func (v *View) Detail(width int) canvas.Line {
	r := v.current()
	if r == nil || r.Slowest == nil {
		return nil
	}
	var parts []string
	add := func(name string, d time.Duration, known bool) {
		if known {
			parts = append(parts, name+" "+format.Duration(d))
		}
	}
	for _, p := range phases {
		if d, known := p.of(&r.Slowest.Launch); !p.part {
			add(p.name, d, known)
		}
	}
	if r.Kind != recorder.LaunchSync {
		parts = append(parts, "stream "+strconv.FormatUint(uint64(r.Slowest.Stream), 10))
	}
	const prefix = "slowest "
	times := ": " + strings.Join(parts, ", ")
	name := label.Fit(r.Name, max(width-len(prefix)-canvas.Width(times), 12))
	return canvas.In(themes.Dim, prefix).Strong(themes.Text, name).Add(themes.Text, times)
}

// Hints implements view.View.
func (v *View) Hints() []keys.Hint {
	if v.list.Opened != nil {
		return []keys.Hint{{Action: keys.Back, Text: "back"}, {Action: keys.Open, Text: "show in graph"}, {Action: keys.Copy, Text: "copy name"}}
	}
	if len(v.rows) == 0 {
		return []keys.Hint{{Action: keys.ShowProbes, Text: "probes"}}
	}
	open := []keys.Hint{{Action: keys.Open, Text: "who launched it"}}
	if v.OpensWarps() {
		open = []keys.Hint{{Action: keys.Open, Text: "warps"}, {Action: keys.Callers, Text: "who launched it"}}
	}
	return append(open, []keys.Hint{{Action: keys.Sort, Text: "sort"}, {Action: keys.Search, Text: "search"}, {Action: keys.GPUDetail, Text: "detail"}}...)
}
