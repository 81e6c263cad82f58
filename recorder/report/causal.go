package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder/query"
)

// causal has a row for each region and speed-up, with the regions in the order of their gains.
type causal struct {
	rows[causalRow]
	Progress    *string  `json:"progress"`
	Measure     string   `json:"measure"`
	Backend     *string  `json:"backend"`
	Warnings    []string `json:"warnings"`
	Suggestions []string `json:"suggestions,omitempty"`

	result query.Causal
}

type causalRow struct {
	Name        string   `json:"name"`
	Speedup     float64  `json:"speedup"`
	Gain        *float64 `json:"gain"`
	Low         *float64 `json:"gain_low"`
	High        *float64 `json:"gain_high"`
	Experiments int      `json:"experiments"`
	Verdict     string   `json:"verdict"`
	Note        string   `json:"note,omitempty"`
}

func newCausal(s *query.Session, f query.Filter) causal {
	c := s.Causal(f)
	v := causal{
		rows: newRows[causalRow]("causal"), result: c, Progress: nonZero(c.Study.Progress), Measure: "throughput",
		Backend: nonZero(c.Study.Backend), Warnings: append([]string{}, c.Study.Warnings...),
	}
	if c.Study.Latency {
		v.Measure = "latency"
	}
	for _, r := range c.Regions {
		curve := r.Curve
		if len(curve) == 0 {
			curve = []query.Prediction{r.Headline}
		}
		for _, p := range curve {
			v.Rows = append(v.Rows, causalRow{
				Name: r.Name, Speedup: float64(p.Speedup) / 100, Experiments: p.Experiments, Verdict: p.Verdict, Note: r.Note,
				Gain: optional(p.Gain, p.Known), Low: optional(p.Low, p.Known), High: optional(p.High, p.Known),
			})
		}
	}
	if c.Experiments == 0 {
		v.Note, v.Suggestions = c.WhyEmpty(), c.Study.Suggestions
	}
	return v
}

func (v causal) writeText(w io.Writer) {
	if v.Note != "" {
		fmt.Fprintln(w, v.Note)
	} else {
		v.writeRanking(w)
	}
	for _, r := range v.result.Regions {
		if r.Note != "" {
			fmt.Fprintf(w, "%s: %s\n", shortName(r.Name), r.Note)
		}
	}
	if len(v.Suggestions) > 0 {
		fmt.Fprintf(w, "Likely progress points:\n  %s\n", strings.Join(v.Suggestions, "\n  "))
	}
	for _, warning := range v.Warnings {
		fmt.Fprintf(w, "warning: %s\n", warning)
	}
}

func (v causal) writeRanking(w io.Writer) {
	study := v.result.Study
	fmt.Fprintf(w, "progress: %s; %s; %s back end\n\n", study.Progress, format.Plural(int64(v.result.Experiments), "experiment"), study.Backend)
	measure := "THROUGHPUT"
	if study.Latency {
		measure = "LATENCY SAVED"
	}
	out := table{text: 1, header: []string{"VERDICT", "IF SHORTER BY", measure, "95% INTERVAL", "RUNS", "REGION"}}
	add := func(verdict, name string, p query.Prediction) {
		gain, interval := format.Unknown, ""
		if p.Known {
			gain, interval = format.Gain(p.Gain), format.GainInterval(p.Low, p.High)
		}
		out.add(verdict, strconv.Itoa(p.Speedup)+"%", gain, interval, strconv.Itoa(p.Experiments), name)
	}
	for _, r := range v.result.Regions {
		add(r.Headline.Verdict, r.Name, r.Headline)
		for _, p := range r.Curve {
			if p.Known && p.Speedup != study.Headline {
				add("", "", p)
			}
		}
	}
	out.writeFirst(w, len(out.rows), "causal")
}
