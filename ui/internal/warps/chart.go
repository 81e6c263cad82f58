package warps

import (
	"cmp"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/table"
)

// A chart is one launch on a time axis: a row for the whole GPU, then one for each SM, which opens into lanes of warps.
type chart struct {
	*query.Warps
	table table.Table
	rows  []row
	lanes map[int][][]int32 // of the open SMs
	byEnd bool

	from, length time.Duration // of the axis
	at           time.Duration // the cursor
	slowest      int           // how many of the slowest blocks have been visited

	bars    canvas.Canvas
	heights heights
	spread  canvas.Line
}

const none = -1

// A row has no SM for the whole GPU, and no lane for a whole SM.
type row struct{ sm, lane int }

func (c *chart) show(t *query.Warps) {
	if t == c.Warps {
		return
	}
	fresh := chart{Warps: t, lanes: map[int][][]int32{}, byEnd: c.byEnd, length: t.Span, spread: spread(t), bars: c.bars}
	if c.Warps != nil && c.Kernel == t.Kernel {
		fresh.table = c.table
		for sm := range c.lanes {
			if sm < len(t.OnSMs) {
				fresh.lanes[sm] = t.Lanes(sm)
			}
		}
	}
	*c = fresh
	c.arrange()
}

func (c *chart) arrange() {
	order := make([]int, len(c.OnSMs))
	for sm := range order {
		order[sm] = sm
	}
	if c.byEnd {
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(c.OnSMs[b].End, c.OnSMs[a].End) })
	}
	c.rows = []row{{none, none}}
	for _, sm := range order {
		c.rows = append(c.rows, row{sm, none})
		for lane := range c.lanes[sm] {
			c.rows = append(c.rows, row{sm, lane})
		}
	}
}

func (c *chart) current() row { return c.rows[min(c.table.Cursor, len(c.rows)-1)] }

func (c *chart) cells() int { return max(c.bars.W, 1) }

func (c *chart) cell() time.Duration { return c.length / time.Duration(c.cells()) }

// column returns where a time lies on the axis, in cells.
func (c *chart) column(t time.Duration) float64 {
	return float64(t-c.from) * float64(c.cells()) / float64(c.length)
}

func (c *chart) timeAt(column float64) time.Duration {
	return c.from + time.Duration(column*float64(c.length)/float64(c.cells()))
}

// selected returns the place in its lane of the warp at the cursor, or else of the one before.
func (c *chart) selected(lane []int32) int {
	after, _ := slices.BinarySearchFunc(lane, c.at+1, func(index int32, t time.Duration) int { return cmp.Compare(c.At(c.All[index].Start), t) })
	return max(after-1, 0)
}

func (c *chart) do(action keys.Action) bool {
	switch action {
	case keys.Open:
		c.toggle()
	case keys.Left:
		c.moveCursor(-1)
	case keys.Right:
		c.moveCursor(1)
	case keys.Narrow:
		c.zoom(c.length / 2)
	case keys.Widen:
		c.zoom(c.length * 2)
	case keys.PanBack:
		c.pan(-c.length / 4)
	case keys.PanForward:
		c.pan(c.length / 4)
	case keys.Reset:
		c.zoom(c.Span)
	case keys.Back:
		zoomed := c.length < c.Span
		c.zoom(c.Span)
		return zoomed
	case keys.NextMatch:
		c.visit(c.slowest + 1)
	case keys.PrevMatch:
		c.visit(max(c.slowest, 1) - 1)
	case keys.Sort:
		c.byEnd = !c.byEnd
		c.arrange()
	default:
		return c.table.Do(action)
	}
	return true
}

func (c *chart) toggle() {
	sm := c.current().sm
	if _, open := c.lanes[sm]; open {
		delete(c.lanes, sm)
	} else if sm != none {
		c.lanes[sm] = c.Lanes(sm)
	}
	c.arrange()
	c.table.Cursor = slices.Index(c.rows, row{sm, none})
}

// moveCursor goes from warp to warp in a lane, and else from cell to cell.
func (c *chart) moveCursor(by int) {
	if r := c.current(); r.lane != none {
		lane := c.lanes[r.sm][r.lane]
		c.point(c.All[lane[max(min(c.selected(lane)+by, len(lane)-1), 0)]])
		return
	}
	c.goTo(c.timeAt(float64(int(c.column(c.at))+by) + 0.5))
}

func (c *chart) point(warp recorder.Warp) { c.goTo((c.At(warp.Start) + c.At(warp.End)) / 2) }

func (c *chart) goTo(t time.Duration) {
	if c.at = max(min(t, c.Span-1), 0); c.at < c.from || c.at >= c.from+c.length {
		c.from = max(min(c.at-c.length/2, c.Span-c.length), 0)
	}
}

func (c *chart) zoom(length time.Duration) {
	length = min(max(length, time.Duration(c.cells())*c.Tick/4, 1), c.Span)
	share := float64(c.at-c.from) / float64(c.length)
	c.from, c.length = max(min(c.at-time.Duration(share*float64(length)), c.Span-length), 0), length
}

func (c *chart) pan(by time.Duration) {
	from := max(min(c.from+by, c.Span-c.length), 0)
	c.from, c.at = from, c.at+from-c.from
}

// visit puts the cursor on the longest warp of the nth slowest block.
func (c *chart) visit(nth int) {
	count := len(c.SlowestBlocks)
	c.slowest = (nth+count-1)%count + 1
	first, longest := c.SlowestBlocks[c.slowest-1].Index*c.WarpsPerBlock(), none
	stay := func(i int) uint32 { return c.All[i].End - c.All[i].Start }
	for i := first; i < min(first+c.WarpsPerBlock(), len(c.All)); i++ {
		if c.All[i].SM != recorder.LostSM && (longest == none || stay(i) > stay(longest)) {
			longest = i
		}
	}
	sm := int(c.All[longest].SM)
	c.lanes[sm] = c.Lanes(sm)
	c.arrange()
	lane := slices.IndexFunc(c.lanes[sm], func(lane []int32) bool { return slices.Contains(lane, int32(longest)) })
	c.table.Cursor = slices.Index(c.rows, row{sm, lane})
	c.table.Centre(c.bars.H - 1)
	c.point(c.All[longest])
}

func (c *chart) click(x, y int) bool {
	if !c.table.Click(x, y) {
		return false
	}
	if column, _, inside := c.bars.Local(x, y); inside {
		c.goTo(c.timeAt(float64(column) + 0.5))
	}
	return true
}
