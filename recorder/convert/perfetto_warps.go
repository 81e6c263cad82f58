package convert

import (
	"fmt"

	"xtop/recorder"
	"xtop/recorder/query"
)

// A warp's times count from the first warp of its launch. They are drawn from the start of the kernel's run, or from
// its call if the run was not timed.
type placedWarps struct {
	query.WarpLaunch
	start recorder.Time
}

type warpKey struct {
	process lane
	kernel  string
}

func (p *perfetto) listWarps(s *query.Session, f query.Filter) (all []*placedWarps) {
	p.warpStarts = map[warpKey][]*placedWarps{}
	for _, launch := range s.WarpLaunches(f) {
		placed, key := &placedWarps{launch, launch.Time}, warpKey{lane{launch.Host, launch.PID, -1}, launch.Kernel}
		all, p.warpStarts[key] = append(all, placed), append(p.warpStarts[key], placed)
	}
	return all
}

func (p *perfetto) placeWarps(host string, e *recorder.Launch) {
	for _, placed := range p.warpStarts[warpKey{lane{host, e.PID, -1}, e.Name}] {
		if e.Entry <= placed.Time && placed.Time <= e.Exit {
			placed.start = e.Start
		}
	}
}

func (p *perfetto) warps(w *query.Warps, start recorder.Time) {
	if w == nil {
		return
	}
	perBlock := w.WarpsPerBlock()
	for sm, on := range w.OnSMs {
		resident := p.row(lane{w.Host, w.PID, -1}, fmt.Sprintf("%s warps on SM %03d", p.gpuName(w.Host, w.GPU), sm))
		for _, i := range on.Warps {
			warp := w.All[i]
			which := message{}.text(22, "warp").textArgument("block", w.BlockName(int(i)/perBlock)).intArgument("warp", int64(int(i)%perBlock))
			p.slice(resident, start.Add(w.At(warp.Start)), start.Add(w.At(warp.End)), w.Kernel, which)
		}
	}
}
