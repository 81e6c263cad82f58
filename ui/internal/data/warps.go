package data

import (
	"cmp"
	"slices"

	"xtop/recorder"
	"xtop/recorder/query"
)

// A WarpChoice says which timeline the Warps tab wants.
type WarpChoice struct {
	Kernel string           // empty for the first
	Launch query.WarpLaunch // zero for the kernel's latest in the range
}

// Warps is what the Warps tab shows.
type Warps struct {
	Kernels  []*WarpKernel // that the search keeps, by name; those with no timeline come last
	Chosen   *WarpKernel   // or nil
	Timeline *query.Warps  // or nil
}

// A WarpKernel is a kernel whose warps were asked for.
type WarpKernel struct {
	recorder.WarpStatus
	Launches []query.WarpLaunch // in the range, oldest first
}

func (l *Loader) loadWarps(s *Snapshot, f query.Filter) {
	w, choice := &s.Warps, s.WarpChoice
	for _, k := range l.warpKernels.get(func() []*WarpKernel { return warpKernels(s.Overview, l.Session.WarpLaunches(f)) }, l.refreshes, f) {
		if s.Search.Keeps(k.Kernel) {
			w.Kernels = append(w.Kernels, k)
		}
		if k.Kernel == choice.Kernel {
			w.Chosen = k
		}
	}
	if choice.Kernel == "" && len(w.Kernels) > 0 {
		w.Chosen = w.Kernels[0]
	}
	if w.Chosen == nil {
		s.Why = l.Session.WhyNoWarps(f)
		return
	}
	launch := choice.Launch
	if n := len(w.Chosen.Launches); launch.Kernel != w.Chosen.Kernel && n > 0 {
		launch = w.Chosen.Launches[n-1]
	}
	if launch.Kernel == w.Chosen.Kernel {
		w.Timeline = l.timeline.get(func() *query.Warps { return l.Session.Warps(launch) }, launch)
	}
	if s.Overview.Blind(recorder.LaunchProbe) {
		s.Why = l.Session.WhyNoLaunches(f)
	}
}

func warpKernels(o query.Overview, launches []query.WarpLaunch) []*WarpKernel {
	var kernels []*WarpKernel
	byName := map[string]*WarpKernel{}
	add := func(status recorder.WarpStatus) {
		byName[status.Kernel] = &WarpKernel{WarpStatus: status}
		kernels = append(kernels, byName[status.Kernel])
	}
	for _, status := range o.WarpStatuses {
		if !status.Pattern || status.State != recorder.ProbeOK {
			add(status)
		}
	}
	for _, launch := range launches {
		if byName[launch.Kernel] == nil {
			add(recorder.WarpStatus{Kernel: launch.Kernel, State: recorder.ProbeOK})
		}
		byName[launch.Kernel].Launches = append(byName[launch.Kernel].Launches, launch)
	}
	slices.SortFunc(kernels, func(a, b *WarpKernel) int {
		return cmp.Or(min(len(b.Launches), 1)-min(len(a.Launches), 1), cmp.Compare(a.Kernel, b.Kernel))
	})
	return kernels
}
