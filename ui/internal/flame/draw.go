package flame

import (
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/label"
	"xtop/ui/internal/search"
	"xtop/ui/internal/view"
)

// Draw implements view.View.
func (v *View) Draw(c canvas.Canvas, pattern search.Pattern) {
	if v.graph == nil {
		view.Message(c, v.snap.Why)
		return
	}
	area := c
	if c.H >= 20 || c.H >= 6 && (len(v.zooms) > 0 || v.snap.Weight.HasWaits() || len(view.Shape(v.snap)) > 0) {
		area = c.Rows(1, c.H)
	}
	if area.W != v.area.W {
		v.relay()
	}
	v.stale = v.stale || area.H != v.area.H
	v.area = area
	v.lay()
	if v.matches == nil || v.searched != pattern.Text {
		v.searched, v.matches = pattern.Text, map[string]bool{}
	}

	cursor, selected := v.graph.locate(v.cursor)
	if margin := min(3, (area.H-1)/2); !v.scrolled {
		v.scroll = max(min(v.scroll, cursor.row-margin), cursor.row+margin+1-area.H)
	}
	v.scroll = max(min(v.scroll, len(v.graph.rows)-area.H), 0)
	for y := range min(area.H, len(v.graph.rows)-v.scroll) {
		for _, b := range v.graph.rows[v.scroll+y] {
			shown, matched := v.matchIn(b, pattern)
			if b == cursor {
				shown = selected
			}
			v.drawBox(area.Sub(b.x0(), y, b.x1()-b.x0(), 1), b, shown, cues{b == cursor, matched, pattern.Active()})
		}
	}
	if area.H < c.H {
		v.drawStatus(c)
	}
}

// matchIn returns the frame that names a box: the last that matches the search, or else its title.
func (v *View) matchIn(b *box, pattern search.Pattern) (*frame, bool) {
	if !pattern.Active() || b.parent == nil || b.last().merged > 0 {
		return b.frames[b.title()], false
	}
	for _, f := range slices.Backward(b.frames) {
		matches, ok := v.matches[f.node.Name]
		if !ok {
			matches = pattern.Matches(f.node.Name)
			v.matches[f.node.Name] = matches
		}
		if matches {
			return f, true
		}
	}
	return b.frames[b.title()], false
}

type cues struct{ selected, matched, searching bool }

// drawBox starts a box with a mark that says what its colour says: a plain edge, "*" for a match, ">" for the cursor.
func (v *View) drawBox(c canvas.Canvas, b *box, shown *frame, is cues) {
	mark, padding, suffix := "▏", " ", ""
	if c.Palette.Depth == themes.NoColor {
		mark, padding = "|", "_"
	} else if b.parent == nil || b.ancestor {
		mark = " "
	}
	if shown.merged > 0 {
		mark = ""
	}
	style := v.styleOf(c.Palette, b, shown, is.searching)
	if is.matched {
		mark, style = "*", c.Style(themes.Match)
	}
	if v.snap.Flame.Baseline != nil && shown.merged == 0 && c.W > 3*labelWidth {
		if text, role := view.Change(v.change(shown)); role != themes.Dim {
			suffix = " " + text + "%"
		}
	}
	if is.selected {
		mark, style = ">", c.Style(themes.Selected).Strong()
		if c.Palette.Depth >= themes.Colors16 {
			suffix += "<"
		}
	}
	c.Fill(0, 0, c.W, padding, style)
	x := c.Text(0, 0, mark, style)
	if shown.merged > 0 {
		c.Text(x, 0, "…", style)
	} else if room := c.W - x - len(suffix); room > 2 || canvas.Fits(shown.node.Name, room) {
		c.Text(x, 0, v.labelOf(b, shown, room)+suffix, style)
	}
}

func (v *View) styleOf(p *themes.Palette, b *box, shown *frame, searching bool) themes.Style {
	switch {
	case b.parent == nil:
		return p.Style(themes.FrameOther)
	case b.ancestor || searching || shown.merged > 0:
		return p.Style(themes.FrameFaded)
	case v.snap.Flame.Baseline == nil:
		return p.Shade(view.KindRole(shown.node.Kind), crc32.ChecksumIEEE([]byte(shown.node.Name)))
	}
	// The shade follows the change relative to the frame, so that a small function that doubled stands out.
	change, share := v.change(shown), data.Share(shown.node.Total, v.snap.Profile.Total)
	relative := math.Abs(change) / max(share, share-change)
	switch {
	case relative < 0.02:
		return p.Style(themes.FrameFaded)
	case change > 0:
		return p.Ramp(themes.DiffMore, 2*relative)
	}
	return p.Ramp(themes.DiffLess, 2*relative)
}

// change returns how much a frame's share of the profile has grown since the baseline.
func (v *View) change(f *frame) float64 {
	var old int64
	if f.baseline != nil {
		old = f.baseline.Total
	}
	return data.ChangeOfShare(v.snap.Profile, f.node.Total, v.snap.Baseline, old)
}

// labelOf names a box in at most width cells. A folded chain is spelt out if it fits, and else counted: "forward +2".
func (v *View) labelOf(b *box, shown *frame, width int) string {
	n := shown.node
	where := ""
	if n.Kind == recorder.FramePython || n.Line > 0 {
		where = "  " + view.Where(v.placeOf(n))
	}
	folded := len(b.frames) - 1
	if folded == 0 {
		return withPlace(n, where, "", width)
	}
	if shown == b.last() && !isPlumbing(b.frames[folded-1]) && 6*len(b.frames) < width {
		var chain strings.Builder
		for _, f := range b.frames[:folded] {
			chain.WriteString(label.Fit(label.Short(f.node.Name), 32) + " › ")
		}
		if text := chain.String() + label.Short(n.Name) + where; canvas.Fits(text, width) {
			return text
		}
	}
	count := " +" + strconv.Itoa(folded)
	if width < len(count)+2*labelWidth {
		count = ""
	}
	return withPlace(n, where, count, width)
}

// placeOf leaves out the line in an inverted graph, where it is the function's busiest on any path, not on this one.
func (v *View) placeOf(n *query.Node) query.Place {
	place := *n.Place
	if v.snap.Options.Invert {
		place.Line = n.Line
	}
	return place
}

func withPlace(n *query.Node, where, count string, width int) string {
	if where != "" {
		if text := label.Short(n.Name) + where + count; canvas.Fits(text, width) {
			return text
		}
	}
	if n.Line > 0 && width > 2*labelWidth {
		count = ":" + strconv.Itoa(n.Line) + count
	}
	return label.Fit(n.Name, width-len(count)) + count
}

// drawStatus draws the weight, the options and the breadcrumb, and then the legend or the rows out of view.
func (v *View) drawStatus(c canvas.Canvas) {
	left := canvas.Join("   ", canvas.Line{}.Strong(themes.Text, v.snap.Profile.Name()), view.Shape(v.snap))
	if len(v.zooms) == 0 {
		left = canvas.Join("   ", left, view.Reasons(v.snap.Profile, c.W/36))
	}
	var more canvas.Line
	if v.scroll > 0 {
		more = more.Add(themes.Dim, "▲ "+strconv.Itoa(v.scroll)+" ")
	}
	if below := len(v.graph.rows) - v.scroll - v.area.H; below > 0 {
		more = more.Add(themes.Dim, "▼ "+format.Plural(int64(below), "row"))
	}
	left = canvas.Join("   ", left, v.breadcrumb(c.W-left.Width()-more.Width()-5))
	c.Split(0, left, canvas.Fitting(c.W-left.Width()-3, canvas.Join("   ", more, v.legend(c.Palette)), more))
}

func (v *View) breadcrumb(width int) canvas.Line {
	var crumbs []canvas.Line
	for _, z := range v.zooms {
		crumbs = append(crumbs, canvas.In(themes.Accent, label.Fit(label.Short(z.name), 32)))
	}
	for first := "all"; len(crumbs) > 0; first, crumbs = "…", crumbs[1:] {
		line := canvas.Join(" › ", append([]canvas.Line{canvas.In(themes.Dim, first)}, crumbs...)...)
		if line.Width() <= width || len(crumbs) == 1 {
			return line
		}
	}
	return nil
}

func (v *View) legend(p *themes.Palette) canvas.Line {
	if p.Depth == themes.NoColor {
		return nil
	}
	if v.snap.Flame.Baseline != nil {
		return canvas.In(themes.Accent, "■").Add(themes.Dim, " less  ").Add(themes.Warn, "■").Add(themes.Dim, " more, in points of share")
	}
	var present [recorder.FrameMarker]bool
	for _, row := range v.graph.rows[1:] {
		for _, b := range row {
			if kind := b.last().node.Kind; kind < recorder.FrameMarker {
				present[kind] = true
			}
		}
	}
	var entries []canvas.Line
	for _, kind := range []recorder.FrameKind{recorder.FramePython, recorder.FrameNative, recorder.FrameKernel, recorder.FrameGPU} {
		if present[kind] {
			entries = append(entries, canvas.In(view.KindRole(kind), "■").Add(themes.Dim, " "+view.KindName(kind)))
		}
	}
	return canvas.Join("  ", entries...)
}

// Detail implements view.View.
func (v *View) Detail(width int) canvas.Line {
	if v.graph == nil {
		return nil
	}
	b, f := v.graph.locate(v.cursor)
	name, notes := f.node.Name, canvas.Line(nil)
	if f.merged > 0 {
		name = format.Plural(int64(f.merged), "narrow frame")
	}
	if len(b.frames) > 1 {
		notes = canvas.In(themes.Dim, strconv.Itoa(len(b.frames))+" frames folded")
	}
	if v.snap.Flame.Baseline != nil && f.merged == 0 && b.parent != nil {
		text, role := view.Change(v.change(f))
		notes = canvas.In(role, text+" points")
	}
	if found := v.snap.Flame.Matches; v.snap.Search.Active() {
		count := format.Plural(int64(found.Frames), "match")
		if v.match > 0 {
			count = strconv.Itoa(v.match) + " of " + count
		}
		notes = view.Found(v.snap, count, found.Total, width)
	}
	return view.Describe(v.snap.Profile, name, v.placeOf(f.node), f.node.Total, f.node.Self, notes, width)
}
