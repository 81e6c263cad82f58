package report

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"xtop/internal/format"
	"xtop/recorder/findings"
	"xtop/recorder/query"
)

// findingList names the causes of lost time, costliest first.
type findingList struct {
	rows[findingRow]
	Duration time.Duration `json:"duration_ns"`
}

type findingRow struct {
	Kind      string        `json:"kind"`
	From      time.Duration `json:"from_ns"`
	To        time.Duration `json:"to_ns"`
	Cost      time.Duration `json:"cost_ns"`
	Evidence  string        `json:"evidence"`
	Advice    string        `json:"advice"`
	Host      string        `json:"host"`
	PID       *int          `json:"pid"`
	TID       *int          `json:"tid"`
	WorstFrom time.Duration `json:"worst_from_ns"`
	WorstTo   time.Duration `json:"worst_to_ns"`
}

func newFindings(s *query.Session, f query.Filter) findingList {
	o := s.Overview()
	from, to := o.Span(f)
	v := findingList{rows: newRows[findingRow]("findings"), Duration: to.Sub(from)}
	for _, found := range findings.New(s).Find(f) {
		v.Rows = append(v.Rows, findingRow{
			Kind: found.Kind, From: found.From.Sub(o.Start), To: found.To.Sub(o.Start), Cost: found.Cost, Evidence: found.Evidence, Advice: found.Advice,
			Host: found.Host, PID: nonZero(found.PID), TID: nonZero(found.TID), WorstFrom: found.WorstFrom.Sub(o.Start), WorstTo: found.WorstTo.Sub(o.Start),
		})
	}
	if len(v.Rows) == 0 {
		v.Note = findings.WhyNone(o)
	}
	return v
}

func (v findingList) writeText(w io.Writer) {
	if len(v.Rows) == 0 {
		fmt.Fprintln(w, v.Note)
	}
	const indent, width = "  ", 110
	for _, r := range v.Rows {
		lost := ""
		if r.Cost > 0 {
			lost = fmt.Sprintf("%s lost (%s), ", format.Duration(r.Cost), format.Percent(int64(r.Cost), int64(v.Duration)))
		}
		fmt.Fprintf(w, "%s: %s%s to %s\n", r.Kind, lost, format.Clock(r.From), format.Clock(r.To))
		for _, text := range []string{r.Evidence, "Next: " + r.Advice} {
			fmt.Fprintln(w, indent+strings.ReplaceAll(ansi.Wordwrap(text, width, ""), "\n", "\n"+indent))
		}
	}
}
