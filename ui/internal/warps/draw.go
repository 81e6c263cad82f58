package warps

import (
	"fmt"
	"math"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/label"
	"xtop/ui/internal/table"
)

const (
	labelWidth = 9
	barsAt     = labelWidth + 4 // with the table's margin and gap
	slowWarp   = 2              // times the median
)

func (c *chart) draw(on canvas.Canvas) {
	head := c.head(on.W)
	head = head[:min(len(head), on.H/3)]
	for y, line := range head {
		on.Line(0, y, line)
	}
	on = on.Rows(len(head), on.H)
	c.bars = on.Sub(barsAt, 0, on.W, on.H)
	c.heights.measure(c)
	table.Draw(&c.table, on, []table.Column[row]{
		{Width: labelWidth, Left: true, Cell: func(r row, _ int) canvas.Line { return c.label(r) }},
		{Title: c.axis(), Width: c.cells(), Left: true, Cell: func(r row, _ int) canvas.Line { return c.bar(r) }},
	}, c.rows)
}

func figure(name, value string) canvas.Line {
	return canvas.In(themes.Dim, name+" ").Add(themes.Text, value)
}

// head says what the launch shows, the most telling lines first.
func (c *chart) head(width int) []canvas.Line {
	const gap = "   "
	d := format.Duration
	shape := canvas.Plain(fmt.Sprintf("%s of %s in %s",
		format.Plural(int64(c.Blocks()), "block"), format.Plural(int64(c.WarpsPerBlock()), "warp"), d(c.Span)))
	name := canvas.Line{}.Strong(themes.Text, label.Fit(c.Kernel, max(width-shape.Width()-len(gap), width/3)))
	lines := []canvas.Line{canvas.Join(gap, name, shape)}
	role := themes.Warn
	if c.Verdict == query.WarpsEven {
		role = themes.OK
	}
	for _, text := range canvas.Wrap(c.Meaning, width) {
		lines = append(lines, canvas.In(role, text))
	}
	times := canvas.Join(gap, figure("warp p50", d(c.Median)), figure("p99", d(c.P99)))
	ends := canvas.Join(" ", canvas.In(themes.Dim, d(c.Shortest)), c.spread, canvas.In(themes.Dim, d(c.Longest)))
	sms := canvas.Join(gap, figure("waves", fmt.Sprintf("%.2f", c.Waves)), figure("busiest SM", fmt.Sprintf("%.2fx median", c.Imbalance)),
		figure("tail", fmt.Sprintf("%s on %s", d(c.Tail), format.Plural(int64(c.TailSMs), "SM"))))
	if all := canvas.Join(gap, times, ends, sms); all.Width() <= width {
		lines = append(lines, all)
	} else {
		lines = append(lines, canvas.Join(gap, times, ends), sms)
	}
	slowest := canvas.Join(gap, figure("block p50", d(c.MedianBlock)), canvas.In(themes.Dim, "slowest"))
	for _, b := range c.SlowestBlocks {
		if more := canvas.Join("  ", slowest, figure(c.BlockName(b.Index), d(b.Duration()))); more.Width() <= width {
			slowest = more
		}
	}
	return append(lines, slowest)
}

// spread is the histogram of the warps' durations, on a log scale from the shortest to the longest.
func spread(t *query.Warps) canvas.Line {
	const bins = 16
	counts := make([]float64, bins)
	low, high := math.Log(float64(max(t.Shortest, t.Tick))), math.Log(float64(t.Longest+t.Tick))
	for _, sm := range t.OnSMs {
		for _, i := range sm.Warps {
			share := (math.Log(float64(max(t.At(t.All[i].End-t.All[i].Start), t.Tick))) - low) / max(high-low, 1e-9)
			counts[max(min(int(share*bins), bins-1), 0)]++
		}
	}
	return canvas.Histogram(themes.GPU, counts)
}

func (c *chart) axis() string {
	const spacing = 16
	cells := []rune(strings.Repeat(" ", c.cells()))
	cursor := int(c.column(c.at))
	for at := 0; at < len(cells); at += spacing {
		mark := []rune("|" + c.spell(c.timeAt(float64(at))))
		if covered := cursor > at && cursor < at+len(mark); !covered && at+len(mark) <= len(cells) {
			copy(cells[at:], mark)
		}
	}
	if cursor > 0 && cursor < len(cells) {
		cells[cursor] = '▼'
	}
	return string(cells)
}

// spell gives a time on the axis, with the digits that tell it from its neighbours.
func (c *chart) spell(t time.Duration) string {
	unit, name := time.Microsecond, "µs"
	if c.Span >= 10*time.Millisecond {
		unit, name = time.Millisecond, "ms"
	}
	digits := max(0, min(6, int(math.Ceil(math.Log10(20*float64(unit)/float64(c.length))))))
	return fmt.Sprintf("%.*f %s", digits, float64(t)/float64(unit), name)
}

func (c *chart) label(r row) canvas.Line {
	_, open := c.lanes[r.sm]
	switch {
	case r.sm == none:
		return canvas.Line{}.Strong(themes.Text, "  all SMs")
	case r.lane != none:
		return canvas.In(themes.Dim, fmt.Sprintf("  slot %d", r.lane))
	case open:
		return canvas.Plain(fmt.Sprintf("- SM %d", r.sm))
	}
	return canvas.Plain(fmt.Sprintf("+ SM %d", r.sm))
}

var empty = canvas.Span{Text: "·", Role: themes.Rule}

func (c *chart) bar(r row) canvas.Line {
	if r.lane != none {
		return c.lane(r)
	}
	values, role, top := c.heights.all, themes.Accent, c.heights.peak*float64(c.SMs)
	if r.sm != none {
		values, role, top = c.heights.bySM[r.sm], themes.GPU, c.heights.peak
	}
	line := canvas.Spark(role, values, canvas.Headroom*top)
	for i, resident := range values {
		if resident == 0 {
			line[i] = empty
		}
	}
	return line
}

// lane gives each warp a cell at least. A gap at its start tells it from the one before.
func (c *chart) lane(r row) canvas.Line {
	line := make(canvas.Line, c.cells())
	for i := range line {
		line[i] = empty
	}
	paint := func(index int32, glyph string) {
		start, end := c.At(c.All[index].Start), c.At(c.All[index].End)
		first, last := int(math.Floor(c.column(start))), int(math.Ceil(c.column(end)))-1
		span := canvas.Span{Text: glyph, Role: themes.GPU}
		if end-start >= slowWarp*c.Median {
			span.Role = themes.Warn
		}
		for i := max(first, 0); i <= min(max(first, last), len(line)-1); i++ {
			if line[i] = span; i == first && last-first >= 2 {
				line[i].Text = "▏"
			}
		}
	}
	lane := c.lanes[r.sm][r.lane]
	for _, index := range lane {
		paint(index, "▇")
	}
	if r == c.current() {
		paint(lane[c.selected(lane)], "━")
	}
	return line
}

func (c *chart) detail() canvas.Line {
	r, d := c.current(), format.Duration
	if r.lane != none {
		lane := c.lanes[r.sm][r.lane]
		index := int(lane[c.selected(lane)])
		start, end := c.At(c.All[index].Start), c.At(c.All[index].End)
		return canvas.Line{}.Strong(themes.Text, fmt.Sprintf("warp %d, block %s", index%c.WarpsPerBlock(), c.BlockName(index/c.WarpsPerBlock()))).
			Add(themes.Text, fmt.Sprintf(": %s from %s, %.1fx the median", d(end-start), d(start), float64(end-start)/float64(max(c.Median, c.Tick))))
	}
	sms, name := c.OnSMs, "all SMs"
	if r.sm != none {
		sms, name = sms[r.sm:][:1], fmt.Sprint("SM ", r.sm)
	}
	var warps, resident, running int64
	for _, sm := range sms {
		before := resident
		for _, i := range sm.Warps {
			if c.At(c.All[i].Start) > c.at {
				break
			} else if c.At(c.All[i].End) > c.at {
				resident++
			}
		}
		warps, running = warps+int64(len(sm.Warps)), running+min(resident-before, 1)
	}
	text := fmt.Sprintf(": %s, %s resident at %s", format.Plural(warps, "warp"), format.Count(resident), d(c.at))
	if r.sm == none {
		text += fmt.Sprintf(" on %s, %.1f an SM on average", format.Plural(running, "SM"), c.Resident)
	} else if warps > 0 {
		text += fmt.Sprintf(", busy for %s, done at %s", d(sms[0].Busy), d(sms[0].End))
	}
	return canvas.Line{}.Strong(themes.Text, name).Add(themes.Text, text)
}
