package query

import (
	"cmp"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// stateEvents are the rare events of a chunk.
type stateEvents struct {
	processes []recorder.Process
	exits     []recorder.Exit
	threads   []recorder.Thread
	gpus      []recorder.GPU
	probes    []recorder.ProbeStatus
	losses    []recorder.Loss
	notices   []recorder.Notice
	fits      []recorder.ClockFit
	timings   []recorder.Timing
	studies   []recorder.Study
	trials    []recorder.Experiment
	warps     []recorder.WarpStatus
}

func getState(d *wire.Decoder) stateEvents {
	return stateEvents{
		processes: wire.Get[recorder.Process](d, wire.TableProcesses),
		exits:     wire.Get[recorder.Exit](d, wire.TableExits),
		threads:   wire.Get[recorder.Thread](d, wire.TableThreads),
		gpus:      wire.Get[recorder.GPU](d, wire.TableGPUs),
		probes:    wire.Get[recorder.ProbeStatus](d, wire.TableProbes),
		losses:    wire.Get[recorder.Loss](d, wire.TableLosses),
		notices:   wire.Get[recorder.Notice](d, wire.TableNotices),
		fits:      wire.Get[recorder.ClockFit](d, wire.TableClockFits),
		timings:   wire.Get[recorder.Timing](d, wire.TableTimings),
		studies:   wire.Get[recorder.Study](d, wire.TableStudies),
		trials:    wire.Get[recorder.Experiment](d, wire.TableExperiments),
		warps:     wire.Get[recorder.WarpStatus](d, wire.TableWarpStatuses),
	}
}

// state is what a file's rare events add up to. Its times are on the file's own clock.
type state struct {
	processes map[int]Process
	threads   map[[2]int]recorder.Thread
	gpus      map[string]recorder.GPU
	fits      map[int]recorder.ClockFit
	timings   map[string]recorder.Timing
	warps     map[string]recorder.WarpStatus
	probes    []recorder.ProbeStatus
	losses    []recorder.Loss
	notices   []recorder.Notice
	studies   []recorder.Study
	trials    []recorder.Experiment
}

// Limits that keep a session of days, with processes and threads that come and go, in flat memory.
const (
	maxRemembered = 1 << 14 // processes or threads
	maxListed     = 1000    // notices, probes or reasons for losses
)

func newState() state {
	return state{
		processes: map[int]Process{}, threads: map[[2]int]recorder.Thread{},
		gpus: map[string]recorder.GPU{}, fits: map[int]recorder.ClockFit{}, timings: map[string]recorder.Timing{},
		warps: map[string]recorder.WarpStatus{},
	}
}

func escape(texts ...*string) {
	for _, text := range texts {
		*text = format.Text(*text)
	}
}

func (s *state) apply(events stateEvents) {
	s.applyProcesses(events.processes, events.exits)
	s.applyCausal(events.studies, events.trials)
	for _, t := range events.threads {
		escape(&t.Name)
		s.threads[[2]int{t.PID, t.TID}] = t
	}
	for _, g := range events.gpus {
		escape(&g.UUID, &g.Name)
		s.gpus[g.UUID] = g
	}
	for _, fit := range events.fits {
		s.fits[fit.PID] = fit
	}
	for _, t := range events.timings {
		escape(&t.Name, (*string)(&t.State), &t.Cause)
		s.timings[t.Name] = t
	}
	for _, w := range events.warps {
		escape(&w.Kernel, (*string)(&w.State), &w.Cause, &w.Remedy)
		s.warps[w.Kernel] = w
	}
	for _, p := range events.probes {
		escape(&p.Name, (*string)(&p.State), &p.Detail, &p.Cause, &p.Remedy)
		s.probes = addProbe(s.probes, p, func(recorder.ProbeStatus) bool { return true })
	}
	for _, l := range events.losses {
		escape(&l.Probe, &l.Reason)
		s.losses = addLoss(s.losses, l)
	}
	for _, n := range events.notices {
		escape(&n.Probe, &n.Text)
		s.notices = append(s.notices, n)
	}
	s.notices = s.notices[max(0, len(s.notices)-maxListed):]
	forgetOldest(s.threads, func(t recorder.Thread) recorder.Time { return t.Time })
	forgetOldest(s.timings, func(t recorder.Timing) recorder.Time { return t.Time })
	forgetOldest(s.warps, func(w recorder.WarpStatus) recorder.Time { return w.Time })
	forgetOldest(s.fits, func(fit recorder.ClockFit) recorder.Time { return fit.Time })
	forgetOldest(s.processes, func(p Process) recorder.Time {
		if p.Exit == nil {
			return p.Time.Add(100 * 365 * 24 * time.Hour)
		}
		return p.Exit.Time
	})
}

// applyProcesses goes by time to tell a process that has exited from a new one with its pid.
func (s *state) applyProcesses(processes []recorder.Process, exits []recorder.Exit) {
	for _, p := range processes {
		escape(&p.Name)
		for i := range p.Command {
			escape(&p.Command[i])
		}
		exit := s.processes[p.PID].Exit
		if exit != nil && exit.Time < p.Time {
			exit = nil
		}
		s.processes[p.PID] = Process{Process: p, Exit: exit}
	}
	for _, exit := range exits {
		p, known := s.processes[exit.PID]
		if !known {
			p.Process = recorder.Process{Time: exit.Time, PID: exit.PID, Rank: recorder.NoRank}
		}
		if exit.Time >= p.Time && (p.Exit == nil || exit.StatusKnown || !p.Exit.StatusKnown) {
			p.Exit = &exit
			s.processes[exit.PID] = p
		}
	}
}

// addProbe adds p, or puts it in the place of the probe with its name if that is to be replaced.
func addProbe(probes []recorder.ProbeStatus, p recorder.ProbeStatus, replaced func(recorder.ProbeStatus) bool) []recorder.ProbeStatus {
	i := slices.IndexFunc(probes, func(other recorder.ProbeStatus) bool { return other.Name == p.Name })
	if i < 0 && len(probes) < maxListed {
		return append(probes, p)
	}
	if i >= 0 && replaced(probes[i]) {
		probes[i] = p
	}
	return probes
}

func addLoss(losses []recorder.Loss, l recorder.Loss) []recorder.Loss {
	i := slices.IndexFunc(losses, func(other recorder.Loss) bool { return other.Probe == l.Probe && other.Reason == l.Reason })
	if i < 0 {
		if len(losses) < maxListed {
			return append(losses, l)
		}
		i = len(losses) - 1
		losses[i].Reason = "other reasons"
	}
	losses[i].Count += l.Count
	losses[i].Time = max(losses[i].Time, l.Time)
	return losses
}

func forgetOldest[K comparable, V any](m map[K]V, timeOf func(V) recorder.Time) {
	if len(m) <= maxRemembered {
		return
	}
	keys := make([]K, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b K) int { return cmp.Compare(timeOf(m[a]), timeOf(m[b])) })
	for _, key := range keys[:len(keys)-maxRemembered*3/4] {
		delete(m, key)
	}
}
