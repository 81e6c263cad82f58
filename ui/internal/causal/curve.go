package causal

import (
	"math"
	"slices"
	"strconv"

	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/label"
	"xtop/ui/internal/view"
)

// drawCurve plots gain against speed-up, with each interval as a bar.
func drawCurve(c canvas.Canvas, r query.CausalRegion) {
	const margin, leastGain = 7, 0.1 // the scale never magnifies noise
	c.Rule(0, canvas.Line{}.Strong(themes.Text, label.Fit(r.Name, max(1, c.W-6))), nil)
	points := slices.DeleteFunc(slices.Clone(r.Curve), func(p query.Prediction) bool { return !p.Known })
	plot := c.Sub(margin, 1, min(c.W-margin-3, 81), min(c.H-2, 21))
	if len(points) == 0 || plot.W < 10 || plot.H < 3 {
		view.Message(c.Rows(1, c.H-1), "Too few runs for a curve.")
		return
	}
	top, bottom := leastGain, 0.0
	for _, p := range points {
		top, bottom = max(top, min(p.High, 2*math.Abs(p.Gain)+leastGain)), min(bottom, p.Low)
	}
	column := func(speedup int) int { return speedup * (plot.W - 1) / 100 }
	row := func(gain float64) int {
		return int(math.Round((top - min(max(gain, bottom), top)) / (top - bottom) * float64(plot.H-1)))
	}

	for _, gain := range []float64{bottom, top / 2, top} {
		c.Line(0, 1+row(gain), canvas.In(themes.Dim, format.Gain(gain)).PadLeft(margin-1))
	}
	c.Line(0, 1+row(0), canvas.In(themes.Dim, "0%").PadLeft(margin-1))
	for y := range plot.H {
		plot.Text(0, y, "│", c.Style(themes.Rule))
	}
	plot.Fill(0, row(0), plot.W, "─", c.Style(themes.Rule))
	for speedup := 0; speedup <= 100; speedup += 25 {
		text := strconv.Itoa(speedup) + "%"
		c.Text(margin+column(speedup)-len(text)/2, 1+plot.H, text, c.Style(themes.Dim))
	}
	plot.Text(0, row(0), "●", c.Style(themes.Dim))
	for _, p := range points {
		for y := row(p.High); y <= row(p.Low); y++ {
			plot.Text(column(p.Speedup), y, "│", c.Style(themes.Accent))
		}
		plot.Text(column(p.Speedup), row(p.Gain), "●", c.Style(themes.Accent))
	}
}
