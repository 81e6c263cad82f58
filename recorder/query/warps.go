package query

import (
	"cmp"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A WarpLaunch is a launch whose warps were timed.
type WarpLaunch struct {
	recorder.WarpLaunch
	Host string
	Span time.Duration // from the first warp's start to the last one's end
}

// warpChunks are those of one launch.
type warpChunks struct {
	launch chunk
	warps  []chunk
	read   *WarpLaunch
}

func (c *contents) listWarps(next chunk) {
	if next.Kind == wire.KindWarpLaunch {
		c.warpChunks = append(c.warpChunks, warpChunks{launch: next})
	} else if last := len(c.warpChunks) - 1; last >= 0 {
		c.warpChunks[last].warps = append(c.warpChunks[last].warps, next)
	}
}

func (sel *selection) eachWarpLaunch(yield func(WarpLaunch, []chunk)) {
	const mostThreads = 1024
	for i := range sel.warpChunks {
		c := &sel.warpChunks[i]
		if !sel.times.Overlaps(c.launch.Times) {
			continue
		}
		if c.read == nil {
			var rows []wire.WarpLaunch
			if !sel.check(sel.file.decode(c.launch, func(d *wire.Decoder) { rows = wire.Get[wire.WarpLaunch](d, wire.TableWarpLaunch) })) || len(rows) != 1 {
				continue
			}
			c.read = newWarpLaunch(sel.file, rows[0])
		}
		l := *c.read
		threads := l.Block[0] * l.Block[1] * l.Block[2]
		possible := threads > 0 && threads <= mostThreads && slices.Min(l.Grid[:]) > 0 && l.Grid[0]*l.Grid[1] <= 1<<56/l.Grid[2] && l.Tick > 0
		if possible && sel.times.Has(int64(l.Time)) && sel.filter.wantsProcess(sel.file, l.PID) && sel.filter.wantsGPU(sel.file, l.GPU) {
			l.Time += sel.file.origin
			yield(l, c.warps)
		}
	}
}

// newWarpLaunch leaves the time relative to the file's origin, which can still move.
func newWarpLaunch(f *file, r wire.WarpLaunch) *WarpLaunch {
	const longestTick = time.Millisecond
	escape(&r.Kernel, &r.GPU)
	tick := min(time.Duration(r.Tick), longestTick)
	return &WarpLaunch{Host: f.host, Span: time.Duration(r.Span) * tick, WarpLaunch: recorder.WarpLaunch{
		Time: recorder.Time(r.Time), PID: r.PID, Number: int(r.Number), Kernel: r.Kernel, GPU: r.GPU,
		SMs: int(r.SMs), WarpsPerSM: int(r.WarpsPerSM), InGraph: r.InGraph, Tick: tick,
		Grid: [3]int{int(r.GridX), int(r.GridY), int(r.GridZ)}, Block: [3]int{int(r.BlockX), int(r.BlockY), int(r.BlockZ)},
	}}
}

// WarpLaunches lists the selected launches whose warps were timed, oldest first. A filter by thread keeps them all.
func (s *Session) WarpLaunches(f Filter) []WarpLaunch {
	var found []WarpLaunch
	s.visit(f, func(sel *selection) {
		sel.eachWarpLaunch(func(l WarpLaunch, _ []chunk) { found = append(found, l) })
	})
	slices.SortStableFunc(found, func(a, b WarpLaunch) int { return cmp.Compare(a.Time, b.Time) })
	return found
}

// Warps reads the warps of a launch that WarpLaunches has listed. It returns nil if they are no longer there.
func (s *Session) Warps(launch WarpLaunch) *Warps {
	var warps []recorder.Warp
	s.visit(Filter{From: launch.Time, To: launch.Time + 1}, func(sel *selection) {
		sel.eachWarpLaunch(func(l WarpLaunch, chunks []chunk) {
			if l == launch && warps == nil {
				warps = sel.readWarps(chunks, min(recorder.MaxWarps, l.Blocks()*l.WarpsPerBlock()))
			}
		})
	})
	return newWarps(launch, warps)
}

func (sel *selection) readWarps(chunks []chunk, most int) []recorder.Warp {
	var warps []recorder.Warp
	for _, c := range chunks {
		var rows []wire.Warp
		if len(warps) >= most || !sel.check(sel.file.decode(c, func(d *wire.Decoder) { rows = wire.Get[wire.Warp](d, wire.TableWarps) })) {
			break
		}
		for _, r := range rows[:min(len(rows), most-len(warps))] {
			warps = append(warps, recorder.Warp{SM: r.SM, Start: r.Start, End: max(r.Start, r.Start+r.Duration)})
		}
	}
	return warps
}

// WarpStatus returns how a kernel's warps are sampled, and whether that has been asked for and not stopped.
func (o Overview) WarpStatus(kernel string) (recorder.WarpStatus, bool) {
	i := slices.IndexFunc(o.WarpStatuses, func(w recorder.WarpStatus) bool { return w.Kernel == kernel && !w.Pattern })
	if i < 0 {
		return recorder.WarpStatus{}, false
	}
	return o.WarpStatuses[i], o.WarpStatuses[i].State != recorder.ProbeOff
}

// WhyNoWarps explains, with the next step, why a filter selects no timeline.
func (s *Session) WhyNoWarps(f Filter) string {
	o := s.Overview()
	switch {
	case o.Launches == 0 && o.Blind(recorder.LaunchProbe), o.Launches == 0 && len(o.WarpStatuses) == 0:
		return s.WhyNoLaunches(f)
	case len(o.WarpStatuses) == 0 && o.Live:
		return "No kernel's warps are being timed. Press Enter on a kernel in Launches, or start with --warps REGEXP."
	case len(o.WarpStatuses) == 0:
		return "No kernel's warps were timed. Record with --warps REGEXP."
	case slices.ContainsFunc(o.WarpStatuses, func(w recorder.WarpStatus) bool { return w.State == recorder.ProbeOK && !w.Pattern }):
		return "No launch was sampled in this range."
	}
	first := slices.MinFunc(o.WarpStatuses, func(a, b recorder.WarpStatus) int { return cmp.Compare(len(b.Remedy), len(a.Remedy)) })
	return ExplainWarpStatus(first, first.Kernel)
}

// ExplainWarpStatus says in a sentence or two why a kernel, called name here, has no timeline.
func ExplainWarpStatus(w recorder.WarpStatus, name string) string {
	text := name + " cannot be probed: " + w.Cause + "."
	switch {
	case w.State == recorder.ProbeOff:
		return name + " is no longer sampled."
	case w.State == recorder.ProbeOK:
		return "No launch of " + name + " was sampled in this range."
	case w.Pattern && w.Cause == "":
		return "No kernel that matches " + name + " has been launched."
	case w.Pattern:
		text = "No kernel that matches " + name + " was seen: " + w.Cause + "."
	case w.State == recorder.ProbeWaiting:
		return "Waiting for a launch of " + name + "."
	}
	if w.Remedy != "" {
		text += " " + w.Remedy
	}
	return text
}
