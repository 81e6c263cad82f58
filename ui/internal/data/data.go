// Package data turns what the screen asks for into a snapshot that it can draw at once. All queries, and all work
// that grows with a profile, happen here, away from the goroutine that handles keys.
package data

import (
	"reflect"
	"slices"
	"time"

	"xtop/recorder/findings"
	"xtop/recorder/query"
	"xtop/ui/internal/keys"
	"xtop/ui/internal/search"
	"xtop/ui/internal/timeline"
)

// A Request is everything that decides what a snapshot holds.
type Request struct {
	Tab      keys.Scope
	Time     timeline.Timeline
	Filter   query.Filter // its times are unused
	Weight   query.Weight
	ShowIdle bool
	Options  query.FlameOptions
	Search   search.Pattern
	Width    int
	GPUs     []int  // those that the header shows; nil for the job's own
	Against  string // names the Loader's Other while that is the baseline
	Usage    bool   // wanted for the list of processes and threads

	WarpChoice WarpChoice

	LaneChoice  LaneChoice
	TopOrder    TopOrder
	TopSelected query.Function
	Source      query.Function // whose lines are wanted, unless it is zero
}

// ShowsHeat reports whether mappings take the place of the Top tab's functions.
func (r *Request) ShowsHeat() bool {
	return r.Tab == keys.Top && r.Weight == query.Hot && r.Source == query.Function{}
}

// A Snapshot answers a Request. Nothing in it changes. Only the parts that the request's tab shows are filled.
type Snapshot struct {
	Request
	Overview query.Overview
	Err      error
	Took     time.Duration

	Meters   Meters
	Activity []query.Bucket
	Threads  []query.Usage
	Log      []string
	Why      string // explains an empty tab

	Profile  *query.Profile
	Baseline *query.Profile // nil without a diff
	Flame    Flame
	Top      Top
	Listing  query.Listing
	Launches query.Launches
	Calls    Calls
	Warps    Warps
	Lanes    Lanes
	Causal   query.Causal
	Heat     query.Heat
	// LaunchRows are the rows of Launches that the search keeps.
	LaunchRows []*query.LaunchRow
}

// Ended reports whether every process of the job has exited.
func (s *Snapshot) Ended() bool { return ended(s.Overview) }

func ended(o query.Overview) bool {
	return len(o.Processes) > 0 && !slices.ContainsFunc(o.Processes, func(p query.Process) bool { return p.Exit == nil })
}

// Bounds returns the range of a session. A live one stops at the job's end, so that its last graph stays in view.
func Bounds(o query.Overview) timeline.Range {
	r := timeline.Range{From: o.Start, To: max(o.End, o.Start+1)}
	if o.Live && ended(o) {
		last := o.Start
		for _, p := range o.Processes {
			last = max(last, p.Exit.Time)
		}
		r.To = min(r.To, last+1)
	}
	return r
}

// memo keeps the last result of a computation.
type memo[V any] struct {
	key   []any
	value V
}

func (m *memo[V]) get(compute func() V, key ...any) V {
	if m.key == nil || !reflect.DeepEqual(m.key, key) {
		m.key, m.value = key, compute()
	}
	return m.value
}

// A Loader answers one request at a time, and reuses what the last one computed.
type Loader struct {
	Session   *query.Session
	Other     *Baseline
	Log       func() []string
	SourceDir string

	refreshes int // part of every key, because events arrive late and change ranges that were read before

	profile, baseline   memo[*query.Profile]
	tree, baseTree      memo[*query.Node]
	matches             memo[Matches]
	allRows, sortedRows memo[[]TopRow]
	launches            memo[query.Launches]
	calls               memo[Calls]
	causal              memo[query.Causal]
	heat                memo[query.Heat]
	warpKernels         memo[[]*WarpKernel]
	timeline            memo[*query.Warps]
	lanes               memo[[]*query.Lane]
	inspected           memo[*query.SlowLaunch]
	exchange            memo[[]query.Collective]
	survey              *Survey
	finder              *findings.Finder
	meters              memo[Meters]
	activity            memo[[]query.Bucket]
	share               memo[int64]
	listing             memo[query.Listing]
}

// Load answers r. With refresh, it first takes in a live session's new events.
func (l *Loader) Load(r Request, refresh bool) *Snapshot {
	began := time.Now()
	s := &Snapshot{Request: r}
	if refresh {
		s.Err = l.Session.Refresh()
		l.refreshes++
	}
	s.Overview = l.Session.Overview()
	s.Time.Extend(Bounds(s.Overview))
	f := s.Time.Window().Of(r.Filter)
	full := r.Tab == keys.Probes
	s.Meters = l.meters.get(func() Meters { return l.readMeters(s, f, full) }, l.refreshes, f, full, r.Width, r.GPUs)
	if !s.Time.Following() {
		whole, cells := s.Time.Session.Of(r.Filter), s.Time.Axis(r.Width).Cells
		s.Activity = l.activity.get(func() []query.Bucket { return l.Session.Activity(whole, cells) }, l.refreshes, whole, cells)
	}
	if r.Usage {
		s.Threads = l.Session.Usage(s.Time.Window().Of(query.Filter{}))
	}
	if l.Log != nil {
		s.Log = l.Log()
	}
	l.loadTab(s, f)
	s.Took = time.Since(began)
	return s
}

func (l *Loader) loadTab(s *Snapshot, f query.Filter) {
	if s.Tab == keys.Calls {
		l.loadCalls(s, f)
		return
	}
	if s.Tab == keys.Timeline {
		l.loadLanes(s, f)
		return
	}
	if s.Tab == keys.Causal {
		// Experiments add up, so all count until the end of the range. The start counts only if it is marked.
		if s.Time.Mark.To == 0 {
			f.From = 0
		}
		s.Causal = l.causal.get(func() query.Causal { return l.Session.Causal(f) }, l.refreshes, f)
		return
	}
	if s.Tab == keys.Warps {
		l.loadWarps(s, f)
		return
	}
	if s.Tab == keys.Launches {
		s.Launches = l.launches.get(func() query.Launches { return l.Session.Launches(f) }, l.refreshes, f)
		for i := range s.Launches.Rows {
			if row := &s.Launches.Rows[i]; s.Search.Keeps(row.Name) {
				s.LaunchRows = append(s.LaunchRows, row)
			}
		}
		if len(s.Launches.Rows) == 0 {
			s.Why = l.Session.WhyNoLaunches(f)
		}
		return
	}
	if s.ShowsHeat() {
		s.Heat, s.Why = l.heat.get(func() query.Heat { return l.Session.Heat(f) }, l.refreshes, f), l.Session.WhyEmpty(f, query.Hot)
		return
	}
	weight := s.Weight
	if s.Tab == keys.Probes {
		weight = query.CPU
	}
	f.HideIdle = !s.ShowIdle
	s.Profile = l.profile.get(func() *query.Profile { return l.Session.Profile(f, weight) }, l.refreshes, f, weight)
	if s.Source != (query.Function{}) {
		s.Listing = l.listing.get(func() query.Listing {
			return l.Session.Listing(f, s.Profile.Lines(s.Options), s.Source, l.SourceDir)
		}, l.profile.key, s.Options, s.Source)
	}
	switch {
	case s.Tab == keys.Probes:
	case s.Profile.Total == 0:
		s.Why = l.Session.WhyEmpty(f, weight)
	case s.Tab == keys.Flame:
		l.loadFlame(s, l.loadBaseline(s))
	default:
		l.loadTop(s, l.loadBaseline(s))
	}
}
