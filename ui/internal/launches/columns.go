package launches

import (
	"cmp"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/label"
	"xtop/ui/internal/table"
	"xtop/ui/internal/view"
)

// A phase is a stretch of a launch's life.
type phase struct {
	name, meaning string
	part          bool // of the wait
	role          themes.Role
	in            func(row) query.Distribution
	of            func(*recorder.Launch) (time.Duration, bool)
}

var (
	api    = phase{"API", "in the call", false, themes.FrameNative, func(r row) query.Distribution { return r.API }, (*recorder.Launch).Call}
	wait   = phase{"wait", "until it starts", false, themes.CPU, func(r row) query.Distribution { return r.Wait }, (*recorder.Launch).Wait}
	behind = phase{"behind", "earlier work", true, themes.CPU, func(r row) query.Distribution { return r.Behind }, timeBehind}
	delay  = phase{"delay", "stream idle", true, themes.CPU, func(r row) query.Distribution { return r.Delay }, (*recorder.Launch).Delay}
	run    = phase{"run", "on the GPU", false, themes.GPU, func(r row) query.Distribution { return r.Run }, (*recorder.Launch).Run}
	phases = []phase{api, wait, behind, delay, run}
)

func timeBehind(l *recorder.Launch) (time.Duration, bool) {
	waited, _ := l.Wait()
	delayed, known := l.Delay()
	return waited - delayed, known
}

func p50(d query.Distribution) time.Duration { return d.P50 }
func p99(d query.Distribution) time.Duration { return d.P99 }

type order struct {
	title   string
	compare func(a, b row) int
}

func descending[T cmp.Ordered](title string, key func(row) T) order {
	return order{title, func(a, b row) int { return cmp.Compare(key(b), key(a)) }}
}

var orders = []order{
	descending("GPU TIME", gpuTime),
	descending("CALLS/s", func(r row) int64 { return r.Count }),
	descending("API p50", func(r row) time.Duration { return r.API.P50 }),
	descending("WAIT p50", func(r row) time.Duration { return r.Wait.P50 }),
	descending("WAIT p99", func(r row) time.Duration { return r.Wait.P99 }),
	descending("DELAY p50", func(r row) time.Duration { return r.Delay.P50 }),
	descending("RUN p50", func(r row) time.Duration { return r.Run.P50 }),
	{"KERNEL", func(a, b row) int { return strings.Compare(a.Name, b.Name) }},
}

// gpuTime leaves out waits, and a graph's run, which its nodes have already counted.
func gpuTime(r row) time.Duration {
	if r.Kind == recorder.LaunchGraph || r.Kind == recorder.LaunchSync {
		return 0
	}
	return r.Run.Total
}

// figure gives a percentile. A wait for the GPU has no phase but its call, which is not the same as unknown.
func figure(r row, d query.Distribution, pick func(query.Distribution) time.Duration) canvas.Line {
	switch {
	case d.Known():
		return canvas.Plain(format.Duration(pick(d)))
	case r.Kind == recorder.LaunchSync:
		return canvas.In(themes.Dim, "-")
	}
	return canvas.In(themes.Dim, format.Unknown)
}

// Histograms span six decades.
const (
	shortest = time.Microsecond
	longest  = time.Second
)

func histogram(p phase, r row, bins int) canvas.Line {
	if !p.in(r).Known() {
		return nil
	}
	return canvas.Histogram(p.role, p.in(r).Histogram(shortest, longest, bins))
}

func (v *View) columns(width int) []table.Column[row] {
	all := v.snap.Launches
	percentile := func(p phase, suffix string, pick func(query.Distribution) time.Duration, drop int) table.Column[row] {
		title := strings.ToUpper(p.name) + suffix
		return table.Column[row]{Title: title, Width: max(len(title), 7), Drop: drop, Cell: func(r row, _ int) canvas.Line { return figure(r, p.in(r), pick) }}
	}
	shown := phases[(1+v.turn)%len(phases)]
	const bins = 18
	columns := []table.Column[row]{
		{Title: "KERNEL", Width: min(max(width/4, 18), 36), Grow: true, Left: true, Cell: func(r row, width int) canvas.Line {
			if r.Kind == recorder.LaunchKernel {
				return canvas.Plain(label.Fit(r.Name, width))
			}
			return canvas.In(themes.Accent, label.Fit(r.Name, width))
		}},
		{Title: "GPU TIME", Width: 8, Cell: func(r row, _ int) canvas.Line {
			if r.Kind == recorder.LaunchSync || r.Kind == recorder.LaunchGraph {
				return canvas.In(themes.Dim, r.Kind.String())
			}
			if !r.Run.Known() {
				return canvas.In(themes.Dim, format.Unknown)
			}
			return canvas.Plain(view.Estimate(all.Estimated, format.Percent(int64(r.Run.Total), int64(all.RunTotal))))
		}},
		{Width: 8, Left: true, Drop: 7, Cell: func(r row, width int) canvas.Line {
			return canvas.Bar(themes.GPU, data.Share(int64(gpuTime(r)), int64(all.Rows[0].Run.Total)), width)
		}},
		{Title: "CALLS/s", Width: 8, Drop: 2, Cell: func(r row, _ int) canvas.Line {
			return canvas.Plain(view.Estimate(!r.CountExact, format.Rate(float64(r.Count)/max(all.Duration.Seconds(), 1e-9))))
		}},
		percentile(api, " p50", p50, 3), percentile(wait, " p50", p50, 0), percentile(wait, " p99", p99, 5),
		percentile(behind, " p50", p50, 8), percentile(delay, " p50", p50, 4), percentile(run, " p50", p50, 1),
		{Title: strings.ToUpper(shown.name) + " 1µs    1ms      1s", Width: len(shown.name) + 1 + bins, Left: true, Drop: 6, Cell: func(r row, _ int) canvas.Line {
			return append(canvas.Line{}.Pad(len(shown.name)+1), histogram(shown, r, bins)...)
		}},
	}
	for i := range columns {
		if column := &columns[i]; column.Title == orders[v.order].title {
			column.Arrow, column.Drop = view.Arrow(column.Left), 0
			column.Width = max(column.Width, len(column.Title)+1)
		}
	}
	return columns
}
