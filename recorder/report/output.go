package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

// output is what a user's eBPF program put out: a row for each line or record, and the last reading of its maps.
type output struct {
	rows[outputRow]
	Maps map[string][]json.RawMessage `json:"maps"`

	readings []query.MapReading
}

type outputRow struct {
	At     time.Duration   `json:"at_ns"`
	PID    *int            `json:"pid"`
	Map    *string         `json:"map"`
	Text   *string         `json:"text"`
	Record json.RawMessage `json:"record"`
}

func newOutput(s *query.Session, f query.Filter) output {
	all, start := s.Output(f, math.MaxInt), s.Overview().Start
	out := output{rows: newRows[outputRow]("output"), Maps: map[string][]json.RawMessage{}, readings: all.Maps}
	for _, line := range all.Lines {
		row := outputRow{At: line.Time.Sub(start), PID: nonZero(line.PID), Map: nonZero(line.Source)}
		if line.Kind == recorder.OutputRecord {
			row.Record = asJSON(line.Text)
		} else {
			row.Text = &line.Text
		}
		out.Rows = append(out.Rows, row)
	}
	for _, m := range all.Maps {
		out.Maps[m.Name] = []json.RawMessage{}
		for _, entry := range m.Entries {
			out.Maps[m.Name] = append(out.Maps[m.Name], asJSON(entry))
		}
	}
	if len(all.Lines)+len(all.Maps) == 0 {
		out.Note = "No output of an eBPF program: xtop probe -o FILE records it."
	}
	return out
}

// asJSON makes a string of text that is not JSON, as when it was cut.
func asJSON(text string) json.RawMessage {
	if json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

func (o output) writeText(w io.Writer) {
	if o.Note != "" {
		fmt.Fprintln(w, o.Note)
	}
	for _, r := range o.Rows {
		if r.Text != nil {
			fmt.Fprintln(w, format.Clock(r.At), *r.Text)
		} else {
			fmt.Fprintf(w, "%s %s: %s\n", format.Clock(r.At), show(r.Map, format.Text), format.Value(r.Record))
		}
	}
	for _, m := range o.readings {
		fmt.Fprintf(w, "map %s\n", m.Name)
		for _, entry := range m.Entries {
			fmt.Fprintln(w, " ", format.Entry([]byte(entry)))
		}
	}
}
