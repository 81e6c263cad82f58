package findings

import (
	"fmt"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

// untimedFault is about what a minor fault costs, for when faults are only counted.
const untimedFault = time.Microsecond

func pageFaults(s *scene, p *process) verdict {
	sum, chief := p.calls(func(op recorder.Operation) bool { return op.Kind == recorder.CallPageFault })
	t, d := p.most(recorder.WaitPageFault.Cause())
	if d == 0 { // without the kernel's frames
		t, _ = p.most(recorder.CauseRunning)
		d = min(t.Running, max(sum.Time, time.Duration(sum.Count)*untimedFault))
	}
	v := verdict{tid: t.TID, evidence: fmt.Sprintf("%s spent %s in page faults", p.who(t.TID), took(d))}
	if sum.Count > 0 {
		v.evidence += ", " + format.Count(sum.Count) + " in all"
	}
	switch {
	case strings.Contains(chief.Detail, "nvidia-uvm"):
		// The GPU's faults are not reported, but they are what stretches kernels where the host has its own.
		v.cost, v.evidence = p.claim(d)+p.stretched, fmt.Sprintf("%s, on unified memory, and kernels ran %s longer than at their fastest.", v.evidence, took(p.stretched))
		v.advice, p.stretched = "Keep each buffer on one side, or move it ahead of its use with cudaMemPrefetchAsync.", 0
	case strings.HasPrefix(chief.Name, "major"):
		v.cost, v.evidence = p.claim(d), v.evidence+", mostly to read "+where(chief)+"."
		v.advice = "Read the file ahead of its use (MAP_POPULATE, mlock), or give the job enough memory to keep it."
	case d > s.length()/100 && !s.grew(p, sum.Count):
		v.cost, v.evidence = p.claim(d+t.Causes[recorder.CauseUnmapping]), v.evidence+", mostly on "+where(chief)+" that it gives back and takes again."
		v.advice = "Reuse buffers, keep the allocator from returning them (MALLOC_TRIM_THRESHOLD_, MALLOC_MMAP_THRESHOLD_), or use huge pages."
	}
	return v
}

func where(op recorder.Operation) string {
	if op.Detail == "" {
		return "memory"
	}
	return op.Detail
}

// grew reports whether the job's memory has grown for good by half of what was faulted in. First touches cannot be saved.
func (s *scene) grew(p *process, faults int64) bool {
	const page, margin = 4096, 2 * time.Second
	size := func(from, to recorder.Time) (m query.Meter) {
		for _, m := range s.session.Meters(query.Filter{From: max(1, from), To: to, Hosts: []string{p.Host}}) {
			if m.Metric == recorder.JobRSS {
				return m
			}
		}
		return m
	}
	before, after := size(s.from.Add(-margin), s.from), size(s.to.Add(-margin/4), s.to.Add(margin/2))
	return 2*(after.Last-before.Max) > faults*page
}
