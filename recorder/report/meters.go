package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder/query"
)

type meters struct {
	rows[meterRow]
	severalHosts bool
}

type meterRow struct {
	Name     string   `json:"name"`
	Host     string   `json:"host"`
	GPU      *int     `json:"gpu"` // its index
	UUID     *string  `json:"gpu_uuid"`
	PID      *int     `json:"pid"`
	Readings int64    `json:"readings"`
	Min      int64    `json:"min"`
	Mean     *float64 `json:"mean"`
	Max      int64    `json:"max"`
	Last     int64    `json:"last"`
}

func newMeters(s *query.Session, f query.Filter) meters {
	o := s.Overview()
	m := meters{rows: newRows[meterRow]("meters"), severalHosts: len(o.Hosts) > 1}
	for _, r := range s.Meters(f) {
		row := meterRow{
			Name: string(r.Metric), Host: r.Host, UUID: nonZero(r.GPU), PID: nonZero(r.PID), Readings: r.Readings,
			Min: r.Min, Mean: optional(r.Mean, !strings.HasSuffix(string(r.Metric), ".bits")), Max: r.Max, Last: r.Last,
		}
		if i := slices.IndexFunc(o.GPUs, func(g query.Device) bool { return g.UUID == r.GPU }); i >= 0 {
			row.GPU = &o.GPUs[i].Index
		}
		m.Rows = append(m.Rows, row)
	}
	if len(m.Rows) == 0 {
		m.Note = "No meter was read in this range."
	}
	return m
}

func (m meters) writeText(w io.Writer) {
	if len(m.Rows) == 0 {
		fmt.Fprintln(w, m.Note)
		return
	}
	out := table{text: 1, header: []string{"METER", "MIN", "MEAN", "MAX", "LAST", "OF"}}
	for _, r := range m.Rows {
		dot := strings.LastIndex(r.Name, ".")
		value := func(v int64) string { return inUnit(v, r.Name[dot+1:]) }
		mean := show(r.Mean, func(v float64) string { return value(int64(math.Round(v))) })
		out.add(r.Name, value(r.Min), mean, value(r.Max), value(r.Last), strings.TrimSpace(r.owner()+onHost(r.Host, m.severalHosts)))
	}
	out.write(w)
}

func (r meterRow) owner() string {
	var owner string
	if r.GPU != nil {
		owner = "GPU" + strconv.Itoa(*r.GPU)
	} else if r.UUID != nil {
		owner = *r.UUID
	}
	if r.PID != nil {
		owner += " pid " + strconv.Itoa(*r.PID)
	}
	return owner
}

func inUnit(v int64, unit string) string {
	switch unit {
	case "percent":
		return format.Count(v) + "%"
	case "bytes":
		return format.Bytes(v)
	case "bytes_per_second":
		return format.Bytes(v) + "/s"
	case "thousandths":
		return fmt.Sprintf("%.2f", float64(v)/1000)
	case "milliwatts":
		return format.Count((v+500)/1000) + " W"
	case "celsius":
		return format.Count(v) + " °C"
	case "megahertz":
		return format.Count(v) + " MHz"
	case "bits":
		return fmt.Sprintf("%#x", v)
	}
	return format.Count(v)
}
