package recorder

import (
	"slices"

	"xtop/recorder/internal/wire"
)

// stateEvents are the rare events, which are stored as they are.
type stateEvents struct {
	processes []Process
	exits     []Exit
	threads   []Thread
	gpus      []GPU
	probes    []ProbeStatus
	losses    []Loss
	notices   []Notice
	fits      []ClockFit
	timings   []Timing
	studies   []Study
	trials    []Experiment
	warps     []WarpStatus
	weight    int // roughly their bytes in memory
}

func (s *stateEvents) put(e *wire.Encoder) {
	wire.Put(e, wire.TableProcesses, s.processes)
	wire.Put(e, wire.TableExits, s.exits)
	wire.Put(e, wire.TableThreads, s.threads)
	wire.Put(e, wire.TableGPUs, s.gpus)
	wire.Put(e, wire.TableProbes, s.probes)
	wire.Put(e, wire.TableLosses, s.losses)
	wire.Put(e, wire.TableNotices, s.notices)
	wire.Put(e, wire.TableClockFits, s.fits)
	wire.Put(e, wire.TableTimings, s.timings)
	wire.Put(e, wire.TableStudies, s.studies)
	wire.Put(e, wire.TableExperiments, s.trials)
	wire.Put(e, wire.TableWarpStatuses, s.warps)
}

func (s *stateEvents) join(more *stateEvents) {
	s.processes = append(s.processes, more.processes...)
	s.exits = append(s.exits, more.exits...)
	s.threads = append(s.threads, more.threads...)
	s.gpus = append(s.gpus, more.gpus...)
	s.probes = append(s.probes, more.probes...)
	s.losses = append(s.losses, more.losses...)
	s.notices = append(s.notices, more.notices...)
	s.fits = append(s.fits, more.fits...)
	s.timings = append(s.timings, more.timings...)
	s.studies = append(s.studies, more.studies...)
	s.trials = append(s.trials, more.trials...)
	s.warps = append(s.warps, more.warps...)
	s.weight += more.weight
}

// add copies e. An event without a time happened now.
func (s *stateEvents) add(e Event, now Time) {
	var at *Time
	s.weight += stateWeight
	switch e := e.(type) {
	case *Process:
		p := push(&s.processes, e)
		at, p.Command = &p.Time, clipCommand(e.Command)
		for _, word := range p.Command {
			s.weight += len(word)
		}
	case *Exit:
		at = &push(&s.exits, e).Time
	case *Thread:
		at = &push(&s.threads, e).Time
	case *GPU:
		at = &push(&s.gpus, e).Time
	case *ProbeStatus:
		at = &push(&s.probes, e).Time
		s.weight += len(e.Detail) + len(e.Cause) + len(e.Remedy)
	case *Loss:
		at = &push(&s.losses, e).Time
	case *Notice:
		at = &push(&s.notices, e).Time
		s.weight += len(e.Text)
	case *Timing:
		at = &push(&s.timings, e).Time
	case *WarpStatus:
		at = &push(&s.warps, e).Time
		s.weight += len(e.Kernel) + len(e.Cause)
	case *Study:
		study := push(&s.studies, e)
		at, s.weight = &study.Time, s.weight+study.detach()
	case *Experiment:
		at = &push(&s.trials, e).Time
		s.weight += len(e.Progress) + len(e.Region)
	case *ClockFit:
		at = &push(&s.fits, e).Time
	default:
		return
	}
	if *at == 0 {
		*at = now
	}
}

func push[T any](list *[]T, e *T) *T {
	*list = append(*list, *e)
	return &(*list)[len(*list)-1]
}

// clipCommand copies the first 4 kB of a command line.
func clipCommand(command []string) []string {
	var clipped []string
	room := 4096
	for _, word := range command {
		if len(word) > room {
			return append(clipped, word[:max(0, room)]+"…")
		}
		clipped, room = append(clipped, word), room-len(word)-1
	}
	return clipped
}

// standing is the state that each new segment repeats, so that it can be read without those before it.
type standing struct {
	processes map[int]Process
	gpus      []GPU
	probes    []ProbeStatus
	timings   []Timing
	warps     []WarpStatus
	study     []Study // the latest, if any
	// No event says that a thread has ended. So the names last used are kept, and repeated when next needed.
	threads recent[[2]int, Thread]
}

// Limits of what is repeated.
const (
	maxStandingProcesses = 1 << 12
	maxStandingThreads   = 1 << 14
)

// update takes in the event that events has just added.
func (s *standing) update(e Event, events *stateEvents) {
	switch e := e.(type) {
	case *Process:
		if _, known := s.processes[e.PID]; known || len(s.processes) < maxStandingProcesses {
			s.processes[e.PID] = last(events.processes)
		}
	case *Exit:
		delete(s.processes, e.PID)
	case *Thread:
		s.threads.put([2]int{e.PID, e.TID}, last(events.threads))
	case *Timing:
		s.timings = replace(s.timings, last(events.timings), func(t Timing) bool { return t.Name == e.Name })
	case *WarpStatus:
		s.warps = replace(s.warps, last(events.warps), func(w WarpStatus) bool { return w.Kernel == e.Kernel })
	case *Study:
		s.study = []Study{last(events.studies)}
	case *GPU:
		s.gpus = replace(s.gpus, last(events.gpus), func(g GPU) bool { return g.UUID == e.UUID })
	case *ProbeStatus:
		s.probes = replace(s.probes, last(events.probes), func(p ProbeStatus) bool { return p.Name == e.Name })
	}
}

func (s *standing) restate(events *stateEvents) {
	for _, p := range s.processes {
		events.add(&p, 0)
	}
	events.gpus = append(events.gpus, s.gpus...)
	events.probes = append(events.probes, s.probes...)
	events.timings = append(events.timings, s.timings...)
	events.studies = append(events.studies, s.study...)
	events.warps = append(events.warps, s.warps...)
}

func last[T any](list []T) T { return list[len(list)-1] }

func replace[T any](list []T, item T, same func(T) bool) []T {
	if i := slices.IndexFunc(list, same); i >= 0 {
		list[i] = item
		return list
	}
	return append(list, item)
}

// recent is a map that keeps at least the limit keys last used, and at most twice as many.
type recent[K comparable, V any] struct {
	limit      int
	young, old map[K]V
}

func (r *recent[K, V]) get(key K) (V, bool) {
	v, ok := r.young[key]
	if !ok {
		if v, ok = r.old[key]; ok {
			r.put(key, v)
		}
	}
	return v, ok
}

func (r *recent[K, V]) put(key K, v V) {
	if r.young == nil || len(r.young) >= r.limit {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = v
}
