package view

import (
	"fmt"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/ui/internal/data"
)

// Reading gives a value of a metric in the unit that the metric's name ends with.
func Reading(metric recorder.Metric, value int64) string {
	switch unit := string(metric[strings.LastIndexByte(string(metric), '.')+1:]); unit {
	case "percent":
		return fmt.Sprintf("%d%%", value)
	case "bytes":
		return format.Bytes(value)
	case "bytes_per_second":
		return format.Bytes(value) + "/s"
	case "thousandths":
		return fmt.Sprintf("%.2f", float64(value)/1000)
	case "milliwatts":
		return fmt.Sprintf("%d W", (value+500)/1000)
	case "celsius":
		return fmt.Sprintf("%d°C", value)
	case "megahertz":
		return format.Count(value) + " MHz"
	}
	return format.Count(value)
}

// Current gives the present value of a metric, or says that it is unknown.
func Current(gauges data.Gauges, metric recorder.Metric) string {
	if g := gauges[metric]; g.Known {
		return Reading(metric, g.Value)
	}
	return format.Unknown
}

// OwnCPU gives what xtop itself uses. It is read in whole percent, and is never nothing.
func OwnCPU(s *data.Snapshot) string {
	if g := s.Meters.Host[recorder.SelfCPU]; g.Known && g.Value == 0 {
		return "<1%"
	}
	return Current(s.Meters.Host, recorder.SelfCPU)
}
