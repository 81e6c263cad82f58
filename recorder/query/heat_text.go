package query

import (
	"cmp"
	"fmt"
	"strings"

	"xtop/internal/format"
)

// Title names a mapping.
func (m *HeatMapping) Title() string { return cmp.Or(m.Name, "[anonymous]") }

// Notes gives a title and a sentence for NUMA placement, for far memory and for the forecast.
func (h *Heat) Notes() [][2]string {
	var nodes, far []string
	for node, bytes := range h.Nodes() {
		if bytes > 0 {
			nodes = append(nodes, fmt.Sprintf("%s on node %d", format.Bytes(bytes), node))
		}
	}
	for _, e := range h.Far[1:] {
		size := format.Bytes(e.Least)
		if most := format.Bytes(e.Most); most != size {
			size += " to " + most
		}
		far = append(far, fmt.Sprintf("%s for %.0f%%", size, 100*e.Slowdown))
	}
	next := format.Bytes(h.Forecast.Next) + " hot"
	if p, last := h.Forecast.Predicted, h.Forecast.SameAsLast; p.Either > 0 {
		next += fmt.Sprintf("; so far %s right, against %s for \"same as last time\"", format.Percent(p.Both, p.Either), format.Percent(last.Both, last.Either))
	}
	return [][2]string{
		{"NUMA", cmp.Or(strings.Join(nodes, ", "), format.Unknown)},
		{"far memory", fmt.Sprintf("%s slowdown, by a model with %s more a cache line", strings.Join(far, ", "), format.Duration(FarLatency))},
		{"predicted", next},
	}
}
