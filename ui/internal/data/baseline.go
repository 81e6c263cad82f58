package data

import (
	"math"

	"xtop/recorder/query"
)

// A Baseline is another run to compare with.
type Baseline struct {
	Session *query.Session
	Filter  query.Filter
	Name    string
}

// Diffing reports whether stacks are compared with a baseline.
func (r *Request) Diffing() bool { return r.Against != "" || !r.Time.Baseline.IsZero() }

// loadBaseline returns the profile to compare with, or nil.
func (l *Loader) loadBaseline(s *Snapshot) *query.Profile {
	if !s.Diffing() {
		l.baseline, l.baseTree = memo[*query.Profile]{}, memo[*query.Node]{}
		return nil
	}
	session, f := l.Session, s.Time.Baseline.Of(s.Filter)
	if s.Against != "" {
		// Of the screen's filter, only ranks and GPUs mean the same in another run.
		session, f = l.Other.Session, l.Other.Filter
		f.Ranks, f.GPUs = s.Filter.Ranks, s.Filter.GPUs
	}
	f.HideIdle = !s.ShowIdle
	s.Baseline = l.baseline.get(func() *query.Profile { return session.Profile(f, s.Weight) }, f, s.Weight, s.Against)
	return s.Baseline
}

// ChangeOfShare returns how much the share of a weight has grown since the baseline. It is 0 where the luck of
// sampling could explain that.
func ChangeOfShare(p *query.Profile, weight int64, baseline *query.Profile, old int64) float64 {
	const standardErrors = 3
	change := Share(weight, p.Total) - Share(old, baseline.Total)
	if p.Weight != query.CPU || p.Samples == 0 || baseline.Samples == 0 {
		return change
	}
	n, oldN := float64(p.Samples), float64(baseline.Samples)
	pooled := (Share(weight, p.Total)*n + Share(old, baseline.Total)*oldN) / (n + oldN)
	if math.Abs(change) < standardErrors*math.Sqrt(pooled*(1-pooled)*(1/n+1/oldN)) {
		return 0
	}
	return change
}
