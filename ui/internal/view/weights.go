package view

import (
	"cmp"
	"slices"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/data"
	"xtop/ui/internal/keys"
)

// Amount gives a weight of a profile in its unit.
func Amount(p *query.Profile, weight int64) string {
	if weight == 0 {
		return "0"
	}
	return Estimate(p.Estimated, p.Amount(weight))
}

// noun names the unit of a profile.
func noun(p *query.Profile) string {
	if p.IsSamples() {
		return "samples"
	}
	return p.Name()
}

// ProfileSummary says how much a profile holds.
func ProfileSummary(s *data.Snapshot) string {
	p := s.Profile
	amount := Amount(p, p.Total) + " of " + noun(p)
	switch {
	case p.IsSamples():
		amount = format.Plural(p.Total, "sample")
	case p.Weight == query.Hits:
		amount = Estimate(p.Estimated, format.Plural(p.Total, "hit"))
	case p.Total == 0:
		amount = "no " + noun(p)
	}
	return s.Time.Describe() + ", " + amount
}

// NextWeight returns the weight after w among those that the session has, and whether there is another. Where there is
// none it still gives one, whose empty graph says why.
func NextWeight(w query.Weight, o query.Overview) (query.Weight, bool) {
	weights := []query.Weight{query.CPU}
	if o.Launches > 0 {
		weights = append(weights, query.GPU)
	}
	if o.HasWaits() {
		weights = append(weights, query.OffCPU, query.Wall)
	}
	weights = append(weights, o.Amounts(recorder.WatchProbe, recorder.HeatProbe, recorder.MemoryProbe, "faults")...)
	if next := weights[(slices.Index(weights, w)+1)%len(weights)]; next != w {
		return next, true
	}
	return query.GPU, false
}

// WeightHint offers the next weight, and the idle threads.
func WeightHint(s *data.Snapshot) (hints []keys.Hint) {
	if next, ok := NextWeight(s.Weight, s.Overview); ok {
		hints = append(hints, keys.Hint{Action: keys.Weight, Text: next.String()})
	}
	switch {
	case s.Profile == nil || s.Profile.Waits.IdleThreads == 0:
	case s.ShowIdle:
		hints = append(hints, keys.Hint{Action: keys.Idle, Text: "hide idle"})
	default:
		hints = append(hints, keys.Hint{Action: keys.Idle, Text: "show idle"})
	}
	return hints
}

// Reasons gives the largest shares of a profile of waits: "lock 61%  running 30%".
func Reasons(p *query.Profile, most int) canvas.Line {
	type share struct {
		name string
		time time.Duration
	}
	if !p.Weight.HasWaits() {
		return nil
	}
	shares := []share{{"running", p.CPUTime}}
	for reason, d := range p.Waits.Reasons {
		shares = append(shares, share{recorder.WaitReason(reason).String(), d})
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.time, a.time) })
	var parts []canvas.Line
	for _, s := range shares[:min(most, len(shares))] {
		if s.time > 0 && 200*int64(s.time) >= p.Total {
			parts = append(parts, canvas.In(themes.Dim, s.name+" ").Add(themes.Text, format.Percent(int64(s.time), p.Total)))
		}
	}
	return canvas.Join("  ", parts...)
}
