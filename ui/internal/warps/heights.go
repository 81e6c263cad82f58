package warps

import (
	"slices"
	"time"
)

// heights are the mean numbers of resident warps in each cell of the axis.
type heights struct {
	from, length time.Duration
	bySM         [][]float64
	all          []float64
	peak         float64 // of any SM
}

// measure goes through all warps, so it does nothing unless the axis has changed.
func (h *heights) measure(c *chart) {
	cells := c.cells()
	if h.from == c.from && h.length == c.length && len(h.all) == cells {
		return
	}
	*h = heights{from: c.from, length: c.length, all: make([]float64, cells)}
	for _, sm := range c.OnSMs {
		parts, steps := make([]float64, cells+1), make([]int, cells+2)
		for _, i := range sm.Warps {
			// A warp too short for the clock still shows.
			start := c.column(c.At(c.All[i].Start))
			end := max(c.column(c.At(c.All[i].End)), start+0.01)
			if start, end = max(start, 0), min(end, float64(cells)); start >= end {
				continue
			}
			first, last := int(start), int(end)
			if first == last {
				parts[first] += end - start
				continue
			}
			parts[first] += float64(first+1) - start
			parts[last] += end - float64(last)
			steps[first+1]++
			steps[last]--
		}
		whole := 0
		for cell := range cells {
			whole += steps[cell]
			parts[cell] += float64(whole)
			h.all[cell] += parts[cell]
		}
		h.bySM, h.peak = append(h.bySM, parts[:cells]), max(h.peak, slices.Max(parts[:cells]))
	}
}
