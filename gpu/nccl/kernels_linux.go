package nccl

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"xtop/recorder"
)

const (
	// What is remembered of a process: calls whose kernels may yet come, and stretches of other work.
	keptCalls, keptWork = 1 << 12, 1 << 12
	maxKernels          = 1 << 16
	// Kernels that are closer than this make one stretch.
	workGap = 5 * time.Microsecond
	// patience is how long a collective waits to hear of the work beside it.
	patience = 500 * time.Millisecond
)

// A run is a stretch on a GPU.
type run struct {
	start, end recorder.Time
	gpu        string
	weight     float32 // the same throughout one of the cuda probe's windows
}

// A kernel is one of NCCL's.
type kernel struct {
	run
	tid      int
	launched recorder.Time
	replayed bool
	heard    recorder.Time
}

// launches are what the cuda probe has timed in one process.
type launches struct {
	kernels []kernel
	work    []run
}

func (all *launches) add(l *recorder.Launch, collective bool) {
	r := run{l.Start, l.End, l.GPU, l.Weight}
	if collective {
		if len(all.kernels) < maxKernels {
			all.kernels = append(all.kernels, kernel{run: r, tid: l.TID, launched: l.At(), replayed: l.InGraph || l.Entry == 0})
		}
		return
	}
	if n := len(all.work); n > 0 {
		if last := &all.work[n-1]; last.gpu == r.gpu && last.weight == r.weight && last.start <= r.start && r.start.Sub(last.end) < workGap {
			last.end = max(last.end, r.end)
			return
		}
	}
	if len(all.work) < maxKernels {
		all.work = append(all.work, r)
	}
}

// A joiner gives the calls of one process their kernels.
type joiner struct {
	pid   int
	sink  recorder.Sink
	calls []*call // oldest first
	launches
}

// called emits a call at once, since its kernel may never end.
func (j *joiner) called(c call) {
	for i := range c.members {
		j.sink.Emit(&c.members[i])
	}
	j.calls = append(j.calls, &c)
}

// join takes launches that are older than the calls so far, and emits the collectives whose times are whole.
func (j *joiner) join(fresh launches, now recorder.Time, all bool) {
	for _, k := range fresh.kernels {
		k.heard = now
		j.kernels = append(j.kernels, k)
	}
	j.work = append(j.work[max(0, len(j.work)-keptWork):], fresh.work...)
	if len(j.kernels) > 0 {
		slices.SortFunc(j.work, func(a, b run) int { return cmp.Compare(a.start, b.start) })
		j.emit(now, all)
	}
	j.calls = j.calls[max(0, len(j.calls)-keptCalls):]
}

func (j *joiner) emit(now recorder.Time, all bool) {
	for len(j.kernels) > 0 {
		k, n := j.kernels[0], 1
		c := j.callOf(k)
		// A group may take several kernels.
		for ; c != nil && n < len(j.kernels) && j.callOf(j.kernels[n]) == c; n++ {
			k.start, k.end = min(k.start, j.kernels[n].start), max(k.end, j.kernels[n].end)
		}
		overlap, before, after := j.beside(k.run)
		if !after && !all && now.Sub(k.heard) < patience {
			return
		}
		if k.weight != 1 && (!before || !after) {
			overlap = -1
		}
		if j.kernels = j.kernels[n:]; c == nil {
			c = &call{members: []recorder.Collective{{
				PID: j.pid, TID: k.tid, Op: recorder.UncalledCollective, Peer: recorder.NoRank, Group: 1, Entry: k.start, Exit: k.start,
			}}}
		}
		for _, member := range c.members {
			member.Start, member.End, member.Overlap = k.start, k.end, overlap
			j.sink.Emit(&member)
		}
	}
}

// callOf returns the call that launched a kernel, or nil. Calls come in the order of their returns.
func (j *joiner) callOf(k kernel) *call {
	if k.replayed {
		return nil
	}
	const mostAtOnce = 64
	first := sort.Search(len(j.calls), func(i int) bool { return j.calls[i].members[0].Exit >= k.launched })
	for _, c := range j.calls[first:min(len(j.calls), first+mostAtOnce)] {
		if m := &c.members[0]; m.Entry <= k.launched && (m.TID == k.tid || c.later) {
			return c
		}
	}
	if first > 0 && j.calls[first-1].later {
		return j.calls[first-1]
	}
	return nil
}

// beside returns for how long other work ran during r, and whether its window has some that began before and after it.
func (j *joiner) beside(r run) (overlap time.Duration, before, after bool) {
	const reach = 256 // stretches of other streams that can lie between two of one
	first := sort.Search(len(j.work), func(i int) bool { return j.work[i].start > r.start })
	covered := r.start
	for _, w := range j.work[max(0, first-reach):] {
		if w.gpu != r.gpu || w.weight != r.weight {
			continue
		}
		if end := min(w.end, r.end); end > max(covered, w.start) {
			overlap, covered = overlap+end.Sub(max(covered, w.start)), end
		}
		if before = before || w.start <= r.start; w.end >= r.end {
			return overlap, before, true
		}
	}
	return overlap, before, false
}
