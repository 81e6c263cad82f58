package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

// callViews are the views of timed operations, with the kinds that each shows. "calls" shows all.
var callViews = map[string][]recorder.CallKind{
	"calls":    nil,
	"funcs":    {recorder.CallFunction},
	"syscalls": {recorder.CallSystem},
	"sched":    {recorder.CallRunQueue},
	"faults":   {recorder.CallPageFault, recorder.CallPageAlloc},
	"io":       {recorder.CallBlockIO},
	"net":      {recorder.CallRetransmit},
	"python":   {recorder.CallGIL, recorder.CallGC},
}

type calls struct {
	rows[callRow]
	Duration time.Duration `json:"duration_ns"`
}

type callRow struct {
	Name       string           `json:"name"`
	Kind       string           `json:"kind"`
	Detail     *string          `json:"detail"`
	Count      int64            `json:"count"`
	Estimated  bool             `json:"estimated"`
	Timed      int64            `json:"timed"`
	Unreturned int64            `json:"unreturned"`
	Failed     int64            `json:"failed"`
	Errors     map[string]int64 `json:"errors"`
	Bytes      *int64           `json:"bytes"`

	P50   *time.Duration `json:"p50_ns"`
	P90   *time.Duration `json:"p90_ns"`
	P99   *time.Duration `json:"p99_ns"`
	Max   *time.Duration `json:"max_ns"`
	Total *time.Duration `json:"total_ns"`

	Histogram []callBucket `json:"histogram"`
	Slowest   []slowCall   `json:"slowest"`
	Details   []callRow    `json:"details,omitempty"`

	sampled bool
}

type callBucket struct {
	Middle time.Duration `json:"middle_ns"`
	Count  float64       `json:"count"`
}

type slowCall struct {
	At       time.Duration  `json:"at_ns"` // its end
	Duration *time.Duration `json:"duration_ns"`
	Host     string         `json:"host"`
	PID      int            `json:"pid"`
	TID      *int           `json:"tid"`
	Detail   *string        `json:"detail"`
	Error    *string        `json:"error"`
	Note     *string        `json:"note"`
	Stack    []string       `json:"stack"` // root first
}

func newCalls(s *query.Session, f query.Filter, view string) calls {
	all, kinds, start := s.Calls(f), callViews[view], s.Overview().Start
	c := calls{rows: newRows[callRow](view), Duration: all.Duration}
	for _, r := range all.Rows {
		if kinds == nil || slices.Contains(kinds, r.Kind) {
			c.Rows = append(c.Rows, newCallRow(r, start))
		}
	}
	if len(c.Rows) == 0 {
		c.Note = s.WhyNoCalls(f, view)
	}
	return c
}

func newCallRow(r query.CallRow, start recorder.Time) callRow {
	t, known := r.Time, r.Time.Known()
	row := callRow{
		Name: r.Name, Kind: r.Kind.String(), Detail: nonZero(r.Detail), Count: r.Count, Estimated: r.Estimated, Timed: t.Records,
		Unreturned: r.Unreturned, Failed: r.Failed, Errors: map[string]int64{}, Bytes: nonZero(r.Bytes),
		P50: optional(t.P50, known), P90: optional(t.P90, known), P99: optional(t.P99, known), Max: optional(t.Max, known),
		Total: optional(t.Total, known || t.Total > 0), Histogram: []callBucket{}, Slowest: []slowCall{}, sampled: r.Sampled,
	}
	for _, e := range r.Errors {
		row.Errors[format.Errno(e.Errno)] = e.Count
	}
	for middle, count := range t.Cells() {
		row.Histogram = append(row.Histogram, callBucket{middle, count})
	}
	for _, c := range r.Slowest {
		slow := slowCall{
			At: c.Time.Sub(start), Duration: nonZero(c.Duration), Host: c.Host, PID: c.PID, TID: nonZero(c.TID),
			Detail: nonZero(c.Detail), Error: optional(format.Errno(c.Errno), c.Errno != 0), Note: nonZero(c.Note),
		}
		for _, caller := range c.Callers {
			slow.Stack = append(slow.Stack, caller.Name)
		}
		row.Slowest = append(row.Slowest, slow)
	}
	for _, detail := range r.Details {
		row.Details = append(row.Details, newCallRow(detail, start))
	}
	return row
}

func (c calls) writeText(w io.Writer) {
	c.writeRows(w, 0)
	const mostStacks = 3
	shown := 0
	for _, r := range c.Rows {
		if i := slices.IndexFunc(r.Slowest, func(c slowCall) bool { return c.Stack != nil }); i >= 0 && shown < mostStacks {
			shown++
			r.Slowest[i].writeText(w, r.Name)
		}
	}
}

func (c slowCall) writeText(w io.Writer, name string) {
	const mostFrames = 24
	what := "latest " + name + " with a stack:"
	if c.Duration != nil {
		what = "slowest " + name + " with a stack: " + format.Duration(*c.Duration)
	}
	fmt.Fprintf(w, "\n%s at %s, pid %d, thread %s\n", what, format.Clock(c.At), c.PID, show(c.TID, func(tid int) string { return fmt.Sprint(tid) }))
	for i, frame := range slices.Backward(c.Stack) {
		if len(c.Stack)-i > mostFrames {
			fmt.Fprintf(w, "  … %s; --json has them all\n", format.Plural(int64(i+1), "more frame"))
			break
		}
		fmt.Fprintln(w, " ", frame)
	}
}

func (c calls) writeRows(w io.Writer, limit int) {
	if len(c.Rows) == 0 {
		fmt.Fprintln(w, c.Note)
		return
	}
	const mostDetails = 5
	out := table{text: 1, header: []string{"KIND", "COUNT", "FAILED", "p50", "p90", "p99", "MAX", "TOTAL", "NAME"}}
	marked := false
	for _, r := range c.Rows {
		marked = marked || r.Estimated || r.sampled
		name := r.Name
		if r.Detail != nil {
			name += "  " + *r.Detail
		}
		out.add(r.cells(r.Kind, name)...)
		for i, d := range r.Details {
			if limit > 0 {
				break
			}
			if i == mostDetails {
				out.add("", "", "", "", "", "", "", "", fmt.Sprintf("  … %d more; --json has them all", len(r.Details)-i))
				break
			}
			out.add(d.cells("", "  "+*cmp.Or(d.Detail, new("(other)")))...)
		}
	}
	out.writeFirst(w, limit, "calls")
	if marked {
		fmt.Fprintln(w, "~ marks an estimate from a share of the cases; a larger --budget measures more of them.")
	}
}

func (r callRow) cells(kind, name string) []string {
	cells := []string{kind, estimate(format.Count(r.Count), r.Estimated), ""}
	if r.Failed > 0 {
		cells[2] = estimate(format.Count(r.Failed), r.Estimated)
	}
	for _, d := range []*time.Duration{r.P50, r.P90, r.P99, r.Max} {
		cells = append(cells, show(d, format.Duration))
	}
	if r.Bytes != nil {
		name += "  (" + estimate(format.Bytes(*r.Bytes), r.Estimated) + ")"
	}
	if r.Unreturned > 0 {
		name += "  (" + format.Count(r.Unreturned) + " more never returned)"
	}
	return append(cells, estimate(show(r.Total, format.Duration), r.Total != nil && (r.Estimated || r.sampled)), name)
}
