package query

import (
	"cmp"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// An Overview is what a session knows without looking at its samples and launches.
type Overview struct {
	Paths        []string
	Hosts        []string
	Labels       []string // of all recordings, each "key=value", sorted
	Host, Target string   // of the first recording
	PID          int

	Start, End recorder.Time // every event lies in [Start, End)
	Wall       time.Time     // the time of day at Start

	// Import is set when a file is another tool's.
	Import recorder.Import

	Live      bool // still being written
	Truncated bool // a recording ends early: its recorder was killed, or the file was cut
	Damaged   bool // part of a recording failed its checksum and is left out
	Trimmed   bool // the session began before Start: the file is a part of it, or was cut back to its size limit
	Flight    bool // a recording has events only around slow spans, and otherwise their sums
	Size      int64

	// Mirror is the file that a live session is also being recorded to, if any.
	Mirror     string
	MirrorSize int64
	// WriteError says why a live session has stopped growing.
	WriteError error

	Samples  int64
	Launches int64 // records, whatever their weight
	Lost     int64

	Processes []Process              // by host and pid
	Threads   []Thread               // by host, pid and tid
	GPUs      []Device               // by host and index
	Probes    []recorder.ProbeStatus // the latest of each, in a fixed order; of several recordings, the worst
	Timings   []recorder.Timing      // the latest of each function, by name

	WarpStatuses []recorder.WarpStatus // the latest of each kernel, by name
	Losses       []recorder.Loss       // the sum for each probe and reason, with the time of the last
	Notices      []recorder.Notice     // oldest first

	// ClockSlack is how far GPU times may be off the host's clock; 0 when no fit was recorded.
	ClockSlack time.Duration
	// ClocksShifted is the most by which collectives have corrected the time of day of a merged host.
	ClocksShifted time.Duration
}

// Duration returns the length of the session.
func (o Overview) Duration() time.Duration { return o.End.Sub(o.Start) }

// Timing returns how a function is timed, and whether it has been asked for and not stopped or refused.
func (o Overview) Timing(name string) (recorder.Timing, bool) {
	i := slices.IndexFunc(o.Timings, func(t recorder.Timing) bool { return t.Name == name })
	if i < 0 {
		return recorder.Timing{}, false
	}
	t := o.Timings[i]
	return t, t.State != recorder.ProbeOff && t.State != recorder.ProbeUnavailable
}

// A Process is a member of the job.
type Process struct {
	recorder.Process
	Host string
	Exit *recorder.Exit // nil while it runs
}

// A Thread is a named thread.
type Thread struct {
	recorder.Thread
	Host string
}

// A Device is a GPU that the job could use.
type Device struct {
	recorder.GPU
	Host string
}

// Overview never waits for another query. Damage in the middle of a file shows once a query has come upon it.
func (s *Session) Overview() Overview { return *s.overview.Load() }

// publish replaces the overview. The caller holds the mutex.
func (s *Session) publish() {
	live := s.progress
	o := &Overview{
		Live:   s.tail != nil && !live.Closed,
		Mirror: format.Text(live.Mirror), MirrorSize: live.MirrorSize, WriteError: live.Err, ClocksShifted: s.shifted,
	}
	times := wire.EmptyRange()
	whole := map[sessionID]bool{} // whether a session's start is in any of its files
	for _, f := range s.files {
		o.Paths = append(o.Paths, format.Text(f.path))
		o.Size += f.size - f.first
		o.Damaged, o.Flight = o.Damaged || f.damaged, o.Flight || f.begin.Flight
		if len(f.segments) == 0 {
			o.Truncated = true
			continue
		}
		if len(o.Hosts) == 0 {
			o.Host, o.Target, o.PID = f.host, format.Text(f.begin.Target), f.begin.PID
		}
		if !slices.Contains(o.Hosts, f.host) {
			o.Hosts = append(o.Hosts, f.host)
		}
		whole[f.session()] = whole[f.session()] || f.segments[0].begin == 0 || f.damaged
		for _, label := range f.begin.Labels {
			o.Labels = append(o.Labels, format.Text(label))
		}
		o.Truncated = o.Truncated || !f.segments[len(f.segments)-1].finished && (!o.Live || live.Err != nil)
		for _, seg := range f.segments {
			times.Join(wire.Range{From: int64(f.origin) + seg.times.From, To: int64(f.origin) + seg.times.To})
			o.Samples += seg.samples
			o.Launches += seg.launches
		}
		o.Start, o.End = recorder.Time(times.From), recorder.Time(times.To+1)
		o.Wall = time.Unix(0, f.begin.Wall).Add(o.Start.Sub(f.origin))
		o.addState(f)
		o.addImport(f)
	}
	if o.Import.Undated {
		o.Wall = time.Time{}
	}
	for _, hasStart := range whole {
		o.Trimmed = o.Trimmed || !hasStart
	}
	o.Labels = sortUnique(o.Labels, cmp.Compare)
	if o.Live && live.Err == nil {
		o.End = max(o.End, live.Now)
	}
	o.sort()
	s.overview.Store(o)
}

// badness orders the states of a probe, for merged recordings.
var badness = map[recorder.ProbeState]int{
	recorder.ProbeWaiting: 1, recorder.ProbeOK: 2, recorder.ProbeDegraded: 3, recorder.ProbeUnavailable: 4,
}

func (o *Overview) addState(f *file) {
	for _, p := range f.state.processes {
		p.Host, p.Time = f.host, f.shift(p.Time)
		if p.Exit != nil {
			p.Exit = new(*p.Exit)
			p.Exit.Time = f.shift(p.Exit.Time)
		}
		o.Processes = append(o.Processes, p)
	}
	for _, t := range f.state.threads {
		t.Time = f.shift(t.Time)
		o.Threads = append(o.Threads, Thread{Thread: t, Host: f.host})
	}
	for _, g := range f.state.gpus {
		g.Time = f.shift(g.Time)
		o.GPUs = append(o.GPUs, Device{GPU: g, Host: f.host})
	}
	for _, p := range f.state.probes {
		p.Time = f.shift(p.Time)
		o.Probes = addProbe(o.Probes, p, func(old recorder.ProbeStatus) bool { return badness[p.State] > badness[old.State] })
	}
	for _, l := range f.state.losses {
		l.Time = f.shift(l.Time)
		o.Losses = addLoss(o.Losses, l)
		o.Lost += l.Count
	}
	for _, n := range f.state.notices {
		n.Time = f.shift(n.Time)
		o.Notices = append(o.Notices, n)
	}
	for _, t := range f.state.timings {
		t.Time = f.shift(t.Time)
		o.Timings = append(o.Timings, t)
	}
	for _, w := range f.state.warps {
		w.Time = f.shift(w.Time)
		o.WarpStatuses = append(o.WarpStatuses, w)
	}
	for _, fit := range f.state.fits {
		o.ClockSlack = max(o.ClockSlack, fit.Slack)
	}
}

// probeOrder lists, last first, the probes that lead the rest. The order in which they report changes from run to run.
var probeOrder = []string{
	"causal", "counters", "memory", "net", "io", "faults", "syscalls", "sched", "offcpu", "funcs", "nccl", "warps", "cuda", "gpu", "python", "cpu",
}

// sort also lists once what several recordings of one host have in common.
func (o *Overview) sort() {
	o.Processes = sortUnique(o.Processes, func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
	})
	o.Threads = sortUnique(o.Threads, func(a, b Thread) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID), cmp.Compare(a.TID, b.TID))
	})
	o.GPUs = sortUnique(o.GPUs, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Index, b.Index), cmp.Compare(a.UUID, b.UUID))
	})
	o.WarpStatuses = sortUnique(o.WarpStatuses, func(a, b recorder.WarpStatus) int { return cmp.Compare(a.Kernel, b.Kernel) })
	o.Timings = sortUnique(o.Timings, func(a, b recorder.Timing) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(o.Probes, func(a, b recorder.ProbeStatus) int {
		return slices.Index(probeOrder, b.Name) - slices.Index(probeOrder, a.Name)
	})
	slices.SortStableFunc(o.Notices, func(a, b recorder.Notice) int { return cmp.Compare(a.Time, b.Time) })
}

// sortUnique keeps the last of equal items.
func sortUnique[T any](list []T, compare func(a, b T) int) []T {
	slices.Reverse(list)
	slices.SortStableFunc(list, compare)
	return slices.CompactFunc(list, func(a, b T) bool { return compare(a, b) == 0 })
}
