package view

import (
	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/label"
)

// Describe returns the detail line of a function. It gives up the counts, then the place, before it cuts the name.
func Describe(p *query.Profile, name string, place query.Place, total, self int64, notes canvas.Line, width int) canvas.Line {
	var where canvas.Line
	if text := Where(place); text != "" {
		if place.Inlined {
			text += " inlined"
		}
		where = canvas.In(themes.Dim, text)
	}
	long, short := weights(p, total, self, true), weights(p, total, self, false)
	const gap = "   "
	rest := canvas.Fitting(width-min(canvas.Width(name), width/2)-len(gap),
		canvas.Join(gap, where, long, notes), canvas.Join(gap, where, short, notes), canvas.Join(gap, short, notes))
	name = label.Fit(name, max(width-rest.Width()-len(gap), width/5))
	return canvas.Join(gap, canvas.Line{}.Strong(themes.Text, name), rest)
}

// Found reports on a search for the detail line. A weight of 0 is left out.
func Found(s *data.Snapshot, count string, weight int64, width int) canvas.Line {
	if weight > 0 {
		count += ", " + format.Percent(weight, s.Profile.Total)
		if width >= 100 {
			count += " of " + noun(s.Profile)
		}
	}
	return canvas.In(themes.Warn, canvas.Cut("/"+s.Search.Text, max(width/8, 6))).Add(themes.Text, "  "+count)
}
