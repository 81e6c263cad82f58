package calls

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/label"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// A row is an operation, one of its details, or a part of what a user's program put out.
type row struct {
	key
	*query.CallRow
	first bool // of its group
}

// A key finds a row again in the next snapshot.
type key struct {
	recorder.Operation
	part part
}

type part int

const (
	whole part = iota
	detail
	printed // a program's lines and records
	reading // one of its maps
)

func (r row) isOutput() bool { return r.part >= printed }

func (r row) group() string {
	if r.isOutput() {
		return "program"
	}
	names := map[recorder.CallKind]string{
		recorder.CallRunQueue: "run queue", recorder.CallPageAlloc: "pages", recorder.CallBlockIO: "block I/O",
		recorder.CallRetransmit: "TCP", recorder.CallGIL: "GIL", recorder.CallGC: "GC", recorder.CallDriver: "CUDA",
	}
	return cmp.Or(names[r.CallRow.Kind], r.CallRow.Kind.String())
}

type order struct {
	title   string
	compare func(a, b *query.CallRow) int
}

func descending[T cmp.Ordered](title string, key func(*query.CallRow) T) order {
	return order{title, func(a, b *query.CallRow) int { return cmp.Compare(key(b), key(a)) }}
}

var orders = []order{
	descending("TOTAL", func(r *query.CallRow) time.Duration { return r.Time.Total }),
	descending("COUNT", func(r *query.CallRow) int64 { return r.Count }),
	descending("FAILED", func(r *query.CallRow) int64 { return r.Failed }),
	descending("p50", func(r *query.CallRow) time.Duration { return r.Time.P50 }),
	descending("p90", func(r *query.CallRow) time.Duration { return r.Time.P90 }),
	descending("p99", func(r *query.CallRow) time.Duration { return r.Time.P99 }),
	descending("MAX", func(r *query.CallRow) time.Duration { return r.Time.Max }),
	{"NAME", func(a, b *query.CallRow) int { return strings.Compare(a.Name+a.Detail, b.Name+b.Detail) }},
}

// rank puts system calls last, since their many rows would push the other kinds off the screen.
func rank(kind recorder.CallKind) int {
	if kind == recorder.CallSystem {
		return math.MaxInt
	}
	return int(kind)
}

// sorted keeps the kinds together.
func (v *View) sorted(rows []query.CallRow) []*query.CallRow {
	pointers := make([]*query.CallRow, len(rows))
	for i := range rows {
		pointers[i] = &rows[i]
	}
	slices.SortStableFunc(pointers, func(a, b *query.CallRow) int {
		return cmp.Or(cmp.Compare(rank(a.Kind), rank(b.Kind)), orders[v.order].compare(a, b))
	})
	return pointers
}

// arrange lists the rows that the search keeps. A row whose details match shows those.
func (v *View) arrange() {
	v.rows = v.outputRows()
	for _, r := range v.sorted(v.withIdleFunctions()) {
		own := key{Operation: recorder.Operation{Kind: r.Kind, Name: r.Name}}
		kept := v.snap.Search.Keeps(r.Name)
		var details []row
		for _, d := range v.sorted(r.Details) {
			if kept && v.expanded[own] || !kept && v.snap.Search.Keeps(d.Name+" "+d.Detail) {
				details = append(details, row{key: key{d.Operation, detail}, CallRow: d})
			}
		}
		if kept || len(details) > 0 || v.snap.Search.Keeps(r.Name+" "+r.Detail) {
			v.rows = append(append(v.rows, row{key: own, CallRow: r}), details...)
		}
	}
	for i := range v.rows {
		v.rows[i].first = i == 0 || v.rows[i-1].group() != v.rows[i].group()
	}
	if i := slices.IndexFunc(v.rows, func(r row) bool { return r.key == v.selected }); i >= 0 {
		v.list.Table.Cursor = i
	}
}

// withIdleFunctions adds a row for each function that was asked for and has no calls in the range.
func (v *View) withIdleFunctions() []query.CallRow {
	rows := slices.Clone(v.snap.Calls.Rows)
	for _, t := range v.snap.Overview.Timings {
		called := slices.ContainsFunc(rows, func(r query.CallRow) bool { return r.Kind == recorder.CallFunction && r.Name == t.Name })
		if !called && t.State != recorder.ProbeOff {
			rows = append(rows, query.CallRow{Operation: recorder.Operation{Name: t.Name}})
		}
	}
	return rows
}

func (v *View) outputRows() (rows []row) {
	add := func(name string, part part, count int64) {
		if op := (recorder.Operation{Name: name}); v.snap.Search.Keeps(name) {
			rows = append(rows, row{key: key{op, part}, CallRow: &query.CallRow{Operation: op, Count: count}})
		}
	}
	out := v.snap.Calls.Output
	if len(out.Lines) > 0 {
		add("output", printed, int64(len(out.Lines))+out.Earlier)
	}
	for _, m := range out.Maps {
		add(m.Name, reading, int64(len(m.Entries)))
	}
	return rows
}

// timing returns the state of a row's function, if that is anything but plain.
func (v *View) timing(r row) (recorder.Timing, bool) {
	if r.isOutput() || r.CallRow.Kind != recorder.CallFunction {
		return recorder.Timing{}, false
	}
	t, _ := v.snap.Overview.Timing(r.CallRow.Name)
	return t, t.State != "" && t.State != recorder.ProbeOK
}

func (v *View) nameCell(r row, width int) canvas.Line {
	c := r.CallRow
	var notes canvas.Line
	mark := "  "
	switch {
	case r.part == detail:
		return canvas.In(themes.Dim, "    ").Add(themes.Text, fitDetail(cmp.Or(c.Detail, "(other)"), width-4))
	case r.part == reading:
		notes = canvas.In(themes.Dim, " map")
	case len(c.Details) > 0 && v.expanded[r.key]:
		mark = "- "
	case len(c.Details) > 0:
		mark = "+ "
	}
	if t, ok := v.timing(r); ok {
		words := map[recorder.ProbeState]string{
			recorder.ProbeOff: "stopped", recorder.ProbeWaiting: "not found yet", recorder.ProbeUnavailable: "refused", recorder.ProbeDegraded: "in part",
		}
		notes = canvas.In(view.ProbeRole(t.State), " "+words[t.State])
	}
	line := canvas.In(themes.Dim, mark).Add(themes.Text, label.Fit(c.Name, max(width-2-notes.Width(), 8)))
	if room := width - line.Width() - notes.Width() - 1; c.Detail != "" && room >= 6 {
		line = line.Add(themes.Dim, " "+fitDetail(c.Detail, room))
	}
	return append(line, notes...)
}

// fitDetail keeps the end, which is what tells paths apart.
func fitDetail(text string, width int) string {
	if canvas.Width(text) <= width {
		return text
	}
	runes := []rune(text)
	runes = runes[max(len(runes)-width, 0):]
	for len(runes) > 0 && canvas.Width(string(runes)) >= width {
		runes = runes[1:]
	}
	return "…" + string(runes)
}

func figure(r row, d time.Duration) canvas.Line {
	switch {
	case r.Time.Known():
		return canvas.Plain(format.Duration(d))
	case r.isOutput():
		return nil
	}
	return canvas.In(themes.Dim, format.Unknown)
}

// count gives bytes for a row that knows nothing else.
func count(r row) string {
	if r.Count == 0 && r.Bytes > 0 {
		return format.Bytes(r.Bytes)
	}
	return view.Estimate(r.Estimated, format.Count(r.Count))
}

func total(r row) canvas.Line {
	if r.Time.Total == 0 {
		return figure(r, 0)
	}
	return canvas.Plain(view.Estimate(r.Estimated || r.Sampled, format.Duration(r.Time.Total)))
}

// The table's histograms span eight decades.
const (
	shortest = 100 * time.Nanosecond
	longest  = 10 * time.Second
)

func (v *View) columns(width int) []table.Column[row] {
	percentile := func(title string, drop int, pick func(query.Distribution) time.Duration) table.Column[row] {
		return table.Column[row]{Title: title, Width: 7, Drop: drop, Cell: func(r row, _ int) canvas.Line { return figure(r, pick(r.Time)) }}
	}
	axis := "  1µs   1ms   1s"
	if width >= 130 {
		axis = "   1µs      1ms      1s "
	}
	countWidth := 7
	for _, r := range v.rows {
		countWidth = max(countWidth, len(count(r)))
	}
	columns := []table.Column[row]{
		{Title: "KIND", Width: 9, Left: true, Drop: 1, Cell: func(r row, _ int) canvas.Line {
			if !r.first {
				return nil
			}
			return canvas.In(themes.Accent, r.group())
		}},
		{Title: "NAME", Width: min(max(width/5, 18), 40), Grow: true, Left: true, Cell: v.nameCell},
		{Title: "COUNT", Width: countWidth, Cell: func(r row, _ int) canvas.Line { return canvas.Plain(count(r)) }},
		{Title: "CALLS/s", Width: countWidth, Drop: 8, Cell: func(r row, _ int) canvas.Line {
			if r.part == reading || r.Count == 0 {
				return nil
			}
			return canvas.In(themes.Dim, view.Estimate(r.Estimated, format.Rate(float64(r.Count)/max(v.snap.Calls.Duration.Seconds(), 1e-9))))
		}},
		{Title: "FAILED", Width: 6, Drop: 6, Cell: func(r row, _ int) canvas.Line {
			if r.Failed == 0 {
				return nil
			}
			return canvas.In(themes.Warn, format.Percent(r.Failed, r.Count))
		}},
		percentile("p50", 0, func(d query.Distribution) time.Duration { return d.P50 }),
		percentile("p90", 3, func(d query.Distribution) time.Duration { return d.P90 }),
		percentile("p99", 0, func(d query.Distribution) time.Duration { return d.P99 }),
		percentile("MAX", 7, func(d query.Distribution) time.Duration { return d.Max }),
		{Title: "TOTAL", Width: 7, Drop: 2, Cell: func(r row, _ int) canvas.Line { return total(r) }},
		{Title: axis, Width: canvas.Width(axis), Left: true, Drop: 5, Cell: func(r row, bins int) canvas.Line {
			if !r.Time.Known() {
				return nil
			}
			return canvas.Histogram(role(r), r.Time.Histogram(shortest, longest, bins))
		}},
	}
	for i := range columns {
		if column := &columns[i]; column.Title == orders[v.order].title {
			column.Arrow, column.Drop = view.Arrow(column.Left), 0
			column.Width = max(column.Width, len(column.Title)+1)
		}
	}
	return columns
}

func role(r row) themes.Role {
	switch r.CallRow.Kind {
	case recorder.CallFunction:
		return themes.FrameNative
	case recorder.CallGIL, recorder.CallGC:
		return themes.FramePython
	}
	return themes.FrameKernel
}
