package query

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/internal/tally"
	"xtop/recorder/internal/wire"
)

// Launches is the table of GPU work.
type Launches struct {
	Rows     []LaunchRow   // by Run.Total, largest first
	Duration time.Duration // of the range that the rows cover, for rates
	// Count, Timed and RunTotal add up the rows of work on the GPU: kernels, copies and memsets.
	Count, Timed int64
	RunTotal     time.Duration
	Estimated    bool
	CountExact   bool
}

// TimedShare words the share of the work that was timed.
func (l Launches) TimedShare() string {
	if !l.CountExact && l.Timed >= l.Count {
		return "not all"
	}
	return format.Percent(min(l.Timed, l.Count), l.Count)
}

// lostLaunches reports whether launches may be missing from the range that begins at from.
func lostLaunches(o Overview, from recorder.Time) bool {
	return slices.ContainsFunc(o.Losses, func(l recorder.Loss) bool { return l.Probe == recorder.LaunchProbe && l.Time >= from })
}

// A LaunchRow adds up the launches of one name and kind.
type LaunchRow struct {
	Name       string
	Kind       recorder.LaunchKind
	Count      int64
	Estimated  bool  // not every launch has a record of its own, so Bytes and the totals are estimates
	CountExact bool  // every call was counted, timed or not
	Timed      int64 // records with a run
	Untimed    int64 // records of work that should have a run and have none
	Bytes      int64

	// Wait, from the call's return to the start of the run, is Behind (earlier work in the stream) plus Delay.
	API, Wait, Behind, Delay, Run Distribution

	Slowest *SlowLaunch // nil when no record has any duration
}

// A SlowLaunch is the launch that took longest from its call to the end of its run.
type SlowLaunch struct {
	recorder.Launch // without its Stack and weights
	Host            string
	// Callers is a call path, root first, without the interpreter's frames. When the launch had no stack, it is that
	// of the slowest launch of the row that had one, and OwnStack is false. It is empty when none had.
	Callers  []recorder.Symbol
	OwnStack bool
}

// A Distribution describes durations, each counted by its weight. Those of timed launches are good to 2%.
type Distribution struct {
	Records                 int64 // 0 means that nothing is known
	Min, P50, P90, P99, Max time.Duration
	Total                   time.Duration

	histogram interface {
		Cells() iter.Seq2[int64, float64]
	}
}

// Cells yields a typical duration and the weight of each part of the histogram that holds any, shortest first.
func (d Distribution) Cells() iter.Seq2[time.Duration, float64] {
	return func(yield func(time.Duration, float64) bool) {
		if d.histogram != nil {
			d.histogram.Cells()(func(v int64, weight float64) bool { return yield(time.Duration(v), weight) })
		}
	}
}

// Known reports whether the distribution holds any duration.
func (d Distribution) Known() bool { return d.Records > 0 }

// Histogram returns the weight in each of n bins of equal width on a log scale from lo to hi. Durations outside
// that range go to the first and last bin.
func (d Distribution) Histogram(lo, hi time.Duration, n int) []float64 {
	bins := make([]float64, max(0, n))
	if d.histogram == nil || n <= 0 {
		return bins
	}
	lo = max(1, lo)
	width := math.Log(float64(max(lo+1, hi))/float64(lo)) / float64(n)
	for v, weight := range d.histogram.Cells() {
		bin := math.Log(max(1, float64(v)/float64(lo))) / width
		bins[min(max(0, int(min(bin, float64(n)))), n-1)] += weight
	}
	return bins
}

func distributionOf(h *tally.Histogram) Distribution {
	if h.Records <= 0 {
		return Distribution{}
	}
	return Distribution{
		Records: h.Records, Min: time.Duration(h.Min), Max: time.Duration(h.Max), Total: time.Duration(h.Total),
		P50: time.Duration(h.Quantile(0.5)), P90: time.Duration(h.Quantile(0.9)), P99: time.Duration(h.Quantile(0.99)),
		histogram: h,
	}
}

// launchSum is a LaunchRow in the making.
type launchSum struct {
	tally.Site
	work    work
	slowest SlowLaunch
	callers []recorder.Symbol
}

// Launches adds up the selected launches.
func (s *Session) Launches(f Filter) Launches {
	sums := byWork[launchSum]{create: func(w work) *launchSum { return &launchSum{work: w} }}
	s.visit(f, func(sel *selection) {
		if len(sel.launchChunks) == 0 {
			return
		}
		sumOf := sums.in(sel)
		sel.eachLaunch(func(l *wire.Launch) { sumOf(l.Work).Add(l) }, func(d *wire.Decoder, wanted func(uint32) bool) {
			tally.MergeLaunches(d, func(lane, work uint32) *tally.Site {
				if !wanted(lane) {
					return nil
				}
				return &sumOf(work).Site
			})
		})
		for _, sum := range sums.all {
			sum.resolveSlowest(sel.contents)
		}
	})

	overview := s.Overview()
	from, to := overview.Span(f)
	lost := lostLaunches(overview, from)
	table := Launches{Duration: to.Sub(from), CountExact: true}
	for _, sum := range sums.all {
		f.adjust(&sum.Counts)
		row := sum.row()
		row.Estimated, row.CountExact = row.Estimated || lost, row.CountExact && !lost
		table.Rows = append(table.Rows, row)
		table.Estimated = table.Estimated || row.Estimated
		if runsOnGPU(row.Kind) {
			table.Count += row.Count
			table.CountExact = table.CountExact && row.CountExact
			table.Timed += row.Timed
			table.RunTotal += row.Run.Total
		}
	}
	slices.SortFunc(table.Rows, func(a, b LaunchRow) int {
		return cmp.Or(cmp.Compare(b.Run.Total, a.Run.Total), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return table
}

// adjust allows for the batches of a process with several GPUs, which name none and so pass no filter by GPU.
func (f Filter) adjust(c *tally.Counts) {
	if len(f.GPUs) > 0 {
		c.DoWithoutBatches()
	}
}

// resolveSlowest looks up the ids of a new slowest launch while its segment's dictionary is at hand.
func (sum *launchSum) resolveSlowest(c *contents) {
	if l := &sum.Slowest[0]; l.Changed {
		sum.slowest, l.Changed = SlowLaunch{Launch: c.launch(&l.Launch), Host: c.file.host, OwnStack: l.Stack != 0}, false
	}
	if l := &sum.Slowest[1]; l.Changed {
		sum.callers, l.Changed = c.callers(l.Stack), false
	}
}

// callers returns a stack root first, without the interpreter's frames.
func (d *dictionary) callers(stack uint32) []recorder.Symbol {
	var symbols []recorder.Symbol
	var calls []location
	for ; stack != 0 && int(stack) < len(d.nodes); stack = d.nodes[stack].parent {
		calls = d.appendLocations(calls[:0], d.nodes[stack])
		for _, l := range slices.Backward(calls) {
			if !l.interpreter {
				symbols = append(symbols, recorder.Symbol{Kind: l.function.Kind, Name: l.function.Name, File: l.function.File, Line: l.line})
			}
		}
	}
	slices.Reverse(symbols)
	return symbols
}

func (sum *launchSum) row() LaunchRow {
	stage := func(i int) Distribution { return distributionOf(&sum.Stages[i]) }
	row := LaunchRow{
		Name: sum.work.name, Kind: sum.work.kind, Bytes: int64(sum.Bytes),
		Count: int64((sum.Weight + wire.UnitWeight/2) / wire.UnitWeight), Estimated: sum.Sampled(), CountExact: sum.Weighted == 0,
		API: stage(tally.API), Wait: stage(tally.Wait), Behind: stage(tally.Behind), Delay: stage(tally.Delay), Run: stage(tally.Run),
	}
	for _, d := range []*Distribution{&row.Wait, &row.Behind, &row.Delay, &row.Run} {
		d.Total = time.Duration(sum.Correct(int64(d.Total)))
	}
	if row.Timed = row.Run.Records; row.Kind != recorder.LaunchSync {
		row.Untimed = int64(sum.Records) - row.Timed
	}
	if sum.Slowest[0].Known {
		row.Slowest = &sum.slowest
		row.Slowest.Callers = sum.callers
	}
	return row
}
