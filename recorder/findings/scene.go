package findings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

// A scene is a range of a session. What its rules share is queried when first asked for.
type scene struct {
	interval
	session  *query.Session
	overview query.Overview
	filter   query.Filter // with the range
	whole    *scene       // the range that was asked about

	totals    func() []*query.ProcessTotals
	meters    func() []query.Meter
	meanRuns  func() map[string]time.Duration
	requests  func() [][]request
	processes []*process

	collectives func() query.Collectives
	members     func() map[processID]*member
}

func newRange(s *query.Session, o query.Overview, f query.Filter) *scene {
	r := &scene{interval: interval{f.From, f.To}, session: s, overview: o, filter: f}
	r.whole = r
	r.totals = sync.OnceValue(func() []*query.ProcessTotals { return s.Totals(f) })
	r.requests = sync.OnceValue(r.sentRequests)
	r.collectives = sync.OnceValue(func() query.Collectives { return s.Collectives(f) })
	r.members = sync.OnceValue(r.readMembers)
	r.meanRuns = sync.OnceValue(r.readMeanRuns)
	// A reading speaks of the second before it, and the shortest slice may have none of its own.
	r.meters = sync.OnceValue(func() []query.Meter {
		return s.Meters(query.Filter{From: min(f.From, f.To.Add(-3*time.Second/2)), To: f.To, Hosts: f.Hosts})
	})
	return r
}

func (s *scene) part(i interval) *scene {
	f := s.filter
	f.From, f.To = i.from, i.to
	part := newRange(s.session, s.overview, f)
	if part.whole = s.whole; i == s.whole.interval {
		part.totals = s.whole.totals
	}
	return part
}

// A process is one member of the job in a scene.
type process struct {
	*query.ProcessTotals
	gpu
	ranked
}

type processID struct {
	host string
	pid  int
}

// A subject is one cause in one process.
type subject struct {
	kind    string
	process processID
}

// A loss is a verdict with its place.
type loss struct {
	subject
	verdict
	seen, worst interval
}

func (s *scene) losses() (losses []loss) {
	for _, totals := range s.totals() {
		s.processes = append(s.processes, &process{ProcessTotals: totals})
	}
	s.measureGPUs()
	for _, p := range s.processes {
		for _, r := range rules {
			if r.find == nil {
				continue
			}
			if v := r.find(s, p); v.cost > 0 {
				losses = append(losses, loss{subject: subject{r.kind, processID{p.Host, p.PID}}, verdict: v, seen: s.interval})
			}
		}
	}
	return losses
}

// importing reports whether a process was mostly loading Python modules, which faults, collects and waits a lot, once.
func (s *scene) importing(id processID) bool {
	i := slices.IndexFunc(s.processes, func(p *process) bool { return p.Host == id.host && p.PID == id.pid })
	t, d := s.processes[i].most(recorder.CauseImport)
	return d > 0 && 3*d > t.Running
}

// meter returns a metric of a whole GPU.
func (s *scene) meter(host string, metric recorder.Metric, gpu string) (query.Meter, bool) {
	meters := s.meters()
	i := slices.IndexFunc(meters, func(m query.Meter) bool { return m.Metric == metric && m.GPU == gpu && m.PID == 0 && m.Host == host })
	if i < 0 {
		return query.Meter{}, false
	}
	return meters[i], true
}

// most returns the thread that gave most time to some causes, and how much. Threads wait side by side, so what a
// process loses is taken to be what that one does.
func (p *process) most(causes ...recorder.Cause) (*query.ThreadTotals, time.Duration) {
	worst, most := &query.ThreadTotals{}, time.Duration(0)
	for _, t := range p.Threads {
		if d := spent(t, causes...); d > most {
			worst, most = t, d
		}
	}
	return worst, most
}

func spent(t *query.ThreadTotals, causes ...recorder.Cause) (d time.Duration) {
	for _, cause := range causes {
		d += t.Causes[cause]
	}
	return d
}

// calls adds up the operations that wanted accepts, and names the one that took longest or else came most often.
func (p *process) calls(wanted func(recorder.Operation) bool) (sum query.CallTotals, chief recorder.Operation) {
	for op, c := range p.Calls {
		if !wanted(op) {
			continue
		}
		sum.Count, sum.Time = sum.Count+c.Count, sum.Time+c.Time
		if best := p.Calls[chief]; cmp.Or(cmp.Compare(c.Time, best.Time), cmp.Compare(c.Count, best.Count), cmp.Compare(chief.Name+chief.Detail, op.Name+op.Detail)) > 0 {
			chief = op
		}
	}
	return sum, chief
}

// chiefly returns the name with the most time, or "".
func chiefly(times map[string]time.Duration) string {
	if len(times) == 0 {
		return ""
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(times)), func(a, b string) int { return cmp.Compare(times[a], times[b]) })
}

func (p *process) String() string {
	if p.Rank != recorder.NoRank {
		return fmt.Sprintf("rank %d (pid %d)", p.Rank, p.PID)
	}
	if p.Name == "" {
		return fmt.Sprintf("pid %d", p.PID)
	}
	return fmt.Sprintf("%s (pid %d)", p.Name, p.PID)
}

// who names a thread at the start of a sentence.
func (p *process) who(tid int) string {
	switch tid {
	case 0:
		return "The threads of " + p.String()
	case p.PID:
		return "The main thread of " + p.String()
	}
	return fmt.Sprintf("Thread %d of %s", tid, p)
}

func took(d time.Duration) string { return format.Duration(d) }

func share(d time.Duration, of float64) time.Duration { return time.Duration(float64(d) * of) }
