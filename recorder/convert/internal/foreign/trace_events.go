package foreign

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// tracedTime is the time for which a stack was the innermost that a thread had open, running or not.
var tracedTime = recorder.Measure{Name: "traced time", Unit: recorder.Nanoseconds}

func (t *trace) convert() error {
	if t.Measure != "" && t.Measure != tracedTime.Name {
		return t.noSuchMeasure([]string{tracedTime.Name})
	}
	o := recorder.Options{Host: t.host, Import: recorder.Import{Format: "trace", Measure: tracedTime, Tiled: true}}
	// Old versions count from 1970 themselves.
	if wall := time.Unix(0, t.base).Add(time.Duration(t.earliest)); wall.Year() > 2000 && wall.Year() < 2200 {
		o.Wall = wall
	}
	if len(t.order) > 0 {
		o.PID = t.order[0].pid
	}
	t.start(o, t.earliest)
	t.describe()
	t.prepareWorks()
	s := sweep{trace: t, claimed: make([]bool, len(t.works)), frames: make([]recorder.Frame, wire.MaxDepth)}
	for _, th := range t.order {
		s.run(th)
		th.slices = nil
	}
	for i := range t.works {
		if !s.claimed[i] {
			t.emit(s.launchOf(&t.works[i], recorder.Launch{PID: o.PID}))
		}
	}
	return nil
}

// A trace knows a GPU only by CUDA's number for it.
func gpuID(device uint32) string { return fmt.Sprintf("cuda:%d", device) }

func (t *trace) describe() {
	labels := map[int]string{}
	for label, id := range t.labels {
		labels[id] = label
	}
	described := map[int]bool{}
	for _, th := range t.order {
		if !described[th.pid] {
			described[th.pid] = true
			t.emit(&recorder.Process{Time: origin, PID: th.pid, Name: cmp.Or(t.titles[threadID{th.pid, -1}], labels[th.pid]), Rank: t.rank})
		}
		t.emit(&recorder.Thread{Time: origin, PID: th.pid, TID: th.tid, Name: cmp.Or(t.titles[th.threadID], labels[th.tid])})
	}
	used := map[uint32]bool{}
	for i := range t.works {
		used[t.works[i].device] = true
	}
	const mostGPUs = 1024
	if len(used) > mostGPUs {
		t.tooLarge("it has over %d GPUs", mostGPUs)
	}
	for _, device := range slices.Sorted(maps.Keys(used)) {
		t.emit(&recorder.GPU{Time: origin, UUID: gpuID(device), Index: int(device), Name: t.gpus[int(device)]})
	}
}

// prepareWorks finds when each stream fell idle, and then puts the works in order of their calls.
func (t *trace) prepareWorks() {
	slices.SortFunc(t.works, func(a, b work) int { return cmp.Compare(a.start, b.start) })
	ends := map[[2]uint32]int64{}
	for i := range t.works {
		w := &t.works[i]
		stream, known := [2]uint32{w.device, w.stream}, false
		if w.ready, known = ends[stream]; !known {
			w.ready = unknownTime
		}
		ends[stream] = max(w.ready, w.end)
	}
	slices.SortFunc(t.works, func(a, b work) int {
		return cmp.Or(cmp.Compare(a.correlation, b.correlation), cmp.Compare(a.start, b.start))
	})
}

// A sweep goes through a thread's time. Its stack is the slices that are open, oldest first. They need not nest: an
// annotation begins inside __enter__ and ends inside __exit__.
type sweep struct {
	*trace
	threadID
	now     int64
	open    []openSlice
	frames  []recorder.Frame // its end holds the stack, leaf first
	claimed []bool           // by work
	launch  recorder.Launch
	gpuIDs  map[uint32]string
}

type openSlice struct {
	slice
	firstEnd int64 // of it and all before it
}

func (s *sweep) run(th *thread) {
	last := int64(math.MinInt64)
	for i := range th.slices {
		last = max(last, th.slices[i].end)
	}
	for _, i := range th.begun {
		th.slices[i].end = last
	}
	slices.SortFunc(th.slices, func(a, b slice) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(b.end, a.end), cmp.Compare(a.name, b.name))
	})
	s.threadID = th.threadID
	s.at(last)
	for _, next := range th.slices {
		if s.advance(next.start); len(s.open) == len(s.frames) {
			s.tooLarge("a thread has over %d events open at once", len(s.frames))
		}
		if s.err != nil {
			return
		}
		s.push(next)
		switch name := s.names[next.name]; name.role {
		case cudaCall:
			s.call(next, name.Symbol.Name)
		case step:
			s.span(next, recorder.SpanStep)
		case annotation:
			s.span(next, recorder.SpanRange)
		}
	}
	s.advance(last)
}

func (s *sweep) stack() recorder.Stack {
	return recorder.Stack{Frames: s.frames[len(s.frames)-len(s.open):]}
}

func (s *sweep) push(next slice) {
	firstEnd := next.end
	if n := len(s.open); n > 0 {
		firstEnd = min(firstEnd, s.open[n-1].firstEnd)
	}
	s.open = append(s.open, openSlice{next, firstEnd})
	s.stack().Frames[0] = s.names[next.name].Frame
}

// advance charges the time up to an instant, and closes what ends by then.
func (s *sweep) advance(to int64) {
	for len(s.open) > 0 && s.open[len(s.open)-1].firstEnd <= to {
		end, all := s.open[len(s.open)-1].firstEnd, s.open
		s.charge(end)
		for len(s.open) > 0 && s.open[len(s.open)-1].firstEnd == end {
			s.open = s.open[:len(s.open)-1]
		}
		s.spend(len(all) - len(s.open))
		for _, above := range all[len(s.open):] {
			if above.end > end {
				s.push(above.slice)
			}
		}
	}
	s.charge(to)
}

func (s *sweep) charge(to int64) {
	if len(s.open) > 0 && to > s.now {
		s.add(recorder.Sample{Time: s.at(s.now), PID: s.pid, TID: s.tid, Period: time.Duration(to - s.now), Stack: s.stack()})
	}
	s.now = to
}

func (s *sweep) span(of slice, kind recorder.SpanKind) {
	s.emit(&recorder.Span{Kind: kind, Name: s.names[of.name].Symbol.Name, Start: s.at(of.start), End: s.at(of.end), PID: s.pid, TID: s.tid})
}

// call emits the launches of a call to CUDA.
func (s *sweep) call(c slice, name string) {
	call := recorder.Launch{
		Name: name, PID: s.pid, TID: s.tid, Seq: uint64(c.correlation), Entry: s.at(c.start), Exit: s.at(c.end), Stack: s.stack(), StackWeight: 1,
	}
	s.spend(len(s.open))
	if strings.Contains(name, "Synchronize") {
		call.Kind = recorder.LaunchSync
		s.launch = call
		s.emit(&s.launch)
		return
	}
	first := sort.Search(len(s.works), func(i int) bool { return s.works[i].correlation >= c.correlation })
	end := first
	for c.correlation != 0 && end < len(s.works) && s.works[end].correlation == c.correlation && !s.claimed[end] {
		s.claimed[end] = true
		end++
	}
	works := s.works[first:end]
	// Further works of one call must not count its time again.
	graph := strings.Contains(name, "GraphLaunch")
	for i := range works {
		s.spend(len(s.open))
		call.InGraph = graph || i > 0
		s.emit(s.launchOf(&works[i], call))
	}
	if graph && len(works) > 0 {
		whole := works[0]
		whole.end, whole.bytes, call.InGraph = slices.MaxFunc(works, func(a, b work) int { return cmp.Compare(a.end, b.end) }).end, 0, false
		l := s.launchOf(&whole, call)
		l.Kind, l.Name = recorder.LaunchGraph, name
		s.emit(l)
	}
}

var launchKinds = map[role]recorder.LaunchKind{memcpy: recorder.LaunchCopy, memset: recorder.LaunchMemset}

func (s *sweep) launchOf(w *work, l recorder.Launch) *recorder.Launch {
	if s.gpuIDs == nil {
		s.gpuIDs = map[uint32]string{}
	}
	if s.gpuIDs[w.device] == "" {
		s.gpuIDs[w.device] = gpuID(w.device)
	}
	name := s.names[w.name]
	l.Kind, l.Name, l.GPU, l.Stream, l.Bytes = launchKinds[name.role], name.Symbol.Name, s.gpuIDs[w.device], w.stream, w.bytes
	if l.Start, l.End = s.at(w.start), s.at(w.end); w.ready != unknownTime {
		l.Ready = s.at(w.ready)
	}
	s.launch = l
	return &s.launch
}
