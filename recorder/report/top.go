package report

import (
	"fmt"
	"io"
	"path"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

type top struct {
	rows[topRow]
	Samples int64 `json:"samples"`
	// The rows of an imported file may weigh something other than samples.
	Total int64  `json:"total"`
	Unit  string `json:"unit"`

	profile *query.Profile
}

type topRow struct {
	Name   string  `json:"name"`
	Self   int64   `json:"self"`
	Total  int64   `json:"total"`
	Kind   string  `json:"kind"`
	Module *string `json:"module"`
	File   *string `json:"file"`
	Line   *int    `json:"line"`
}

var kindNames = map[recorder.FrameKind]string{
	recorder.FrameNative: "native", recorder.FramePython: "python", recorder.FrameKernel: "kernel",
	recorder.FrameGPU: "gpu", recorder.FrameMarker: "marker",
}

func newTop(s *query.Session, f query.Filter, profile *query.Profile) top {
	t := top{rows: newRows[topRow]("top"), Samples: profile.Samples, Total: profile.Total, Unit: unitOf(profile), profile: profile}
	for _, r := range profile.Top(query.FlameOptions{}) {
		t.Rows = append(t.Rows, topRow{
			Name: r.Name, Self: r.Self, Total: r.Total, Kind: kindNames[r.Kind],
			Module: nonZero(r.Place.Module), File: nonZero(r.Place.File), Line: nonZero(r.Place.Line),
		})
	}
	if len(t.Rows) == 0 {
		t.Note = s.WhyNoSamples(f)
	}
	return t
}

func (t top) writeText(w io.Writer) { t.writeRows(w, 0) }

func (t top) writeRows(w io.Writer, limit int) {
	if len(t.Rows) == 0 {
		fmt.Fprintln(w, t.Note)
		return
	}
	amount := t.profile.Heading()
	out := table{header: []string{"SELF", amount, "TOTAL", amount, "FUNCTION"}}
	for _, r := range t.Rows {
		name := r.Name
		if r.File != nil && r.Line != nil {
			name += fmt.Sprintf("  %s:%d", path.Base(*r.File), *r.Line)
		} else if r.Module != nil {
			name += "  " + path.Base(*r.Module)
		}
		out.add(format.Percent(r.Self, t.Total), t.profile.Amount(r.Self), format.Percent(r.Total, t.Total), t.profile.Amount(r.Total), name)
	}
	out.writeFirst(w, limit, "top")
}
